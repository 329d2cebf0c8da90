# Written by `splitrange deploy`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: demo-results
  labels:
    app.kubernetes.io/name: splitrange-results
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: '1Gi'

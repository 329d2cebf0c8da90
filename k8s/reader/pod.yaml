# Written by `splitrange deploy`.
apiVersion: v1
kind: Pod
metadata:
  name: demo-reader
  labels:
    app.kubernetes.io/name: splitrange-results
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile:
      type: RuntimeDefault
  containers:
  - name: reader
    image: splitrange:0.7.0
    command:
    - sleep
    - '3600'
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop:
        - ALL
    volumeMounts:
    - name: tmp
      mountPath: /tmp
      readOnly: false
    - name: results
      mountPath: /work/runs
      readOnly: true
  volumes:
  - name: tmp
    emptyDir: {}
  - name: results
    persistentVolumeClaim:
      claimName: demo-results
      readOnly: true
  restartPolicy: Never
  terminationGracePeriodSeconds: 1

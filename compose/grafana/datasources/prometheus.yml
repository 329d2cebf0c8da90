# Written by `splitrange deploy`.
apiVersion: 1
datasources:
- type: prometheus
  uid: splitrange
  name: Prometheus
  access: proxy
  url: http://prometheus-web:9090
  isDefault: true
  jsonData:
    timeInterval: '2s'

# Written by `splitrange deploy`.
apiVersion: 1
providers:
- name: splitrange
  type: file
  options:
    path: /etc/grafana/provisioning/dashboards

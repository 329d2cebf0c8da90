# Written by `splitrange deploy`.
global:
  scrape_interval: '2s'
rule_files:
- alerts.yml
scrape_configs:
- job_name: splitrange
  static_configs:
  - targets:
    - split-server-metrics:9100
    - aggregator-metrics:9100
    - key-service-metrics:9100
    - orchestrator-metrics:9100

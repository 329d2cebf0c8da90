# Written by `splitrange deploy`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: splitrange-grafana
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: grafana
data:
  datasources.prometheus.yml: |
    # Written by `splitrange deploy`.
    apiVersion: 1
    datasources:
    - type: prometheus
      uid: splitrange
      name: Prometheus
      access: proxy
      url: http://splitrange-prometheus:9090
      isDefault: true
      jsonData:
        timeInterval: '2s'
  dashboards.provider.yml: |
    # Written by `splitrange deploy`.
    apiVersion: 1
    providers:
    - name: splitrange
      type: file
      options:
        path: /etc/grafana/provisioning/dashboards
  dashboards.splitrange.json: |
    {
     "uid": "splitrange",
     "title": "splitrange",
     "schemaVersion": 41,
     "refresh": "2s",
     "time": {
      "from": "now-5m",
      "to": "now"
     },
     "timepicker": {
      "refresh_intervals": [
       "2s",
       "10s",
       "1m"
      ]
     },
     "graphTooltip": 1,
     "templating": {
      "list": [
       {
        "name": "run",
        "type": "query",
        "datasource": {
         "type": "prometheus",
         "uid": "splitrange"
        },
        "query": "query_result(max by (run) (last_over_time(splitrange_run_state[15d])))",
        "regex": "/run=\"([A-Za-z0-9_-]+)\"/",
        "refresh": 2,
        "sort": 2
       }
      ]
     },
     "panels": [
      {
       "id": 1,
       "gridPos": {
        "x": 0,
        "y": 0,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Stolen accuracy",
       "description": "The surrogate's, and in the end the best of any thief. Until the run has completed, this is only the figure so far.",
       "targets": [
        {
         "refId": "A",
         "expr": "max((last_over_time(splitrange_theft_balanced_accuracy{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))) or max((last_over_time(splitrange_attack_accuracy{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))))",
         "legendFormat": "Stolen accuracy",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "red"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 2,
       "gridPos": {
        "x": 4,
        "y": 0,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Fidelity",
       "description": "How often surrogate and target agree. Until the run has completed, this is only the figure so far.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_attack_fidelity{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Fidelity",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "orange"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 3,
       "gridPos": {
        "x": 8,
        "y": 0,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Target accuracy",
       "description": "On the test images. Until the run has completed, this is only the figure so far.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_target_accuracy{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Target accuracy",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "blue"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 4,
       "gridPos": {
        "x": 12,
        "y": 0,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Attacker's replies withheld",
       "description": "Over the whole run.",
       "targets": [
        {
         "refId": "A",
         "expr": "sum((last_over_time(splitrange_replies_total{run=\"$run\", party=\"split-server\", outcome=\"withheld\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))) and on (client) (last_over_time(splitrange_client_info{run=\"$run\", party=\"orchestrator\", role=\"attacker\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))) / sum((last_over_time(splitrange_replies_total{run=\"$run\", party=\"split-server\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))) and on (client) (last_over_time(splitrange_client_info{run=\"$run\", party=\"orchestrator\", role=\"attacker\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))))",
         "legendFormat": "Attacker's replies withheld",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "red"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 5,
       "gridPos": {
        "x": 16,
        "y": 0,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Honest replies withheld",
       "description": "Over the whole run.",
       "targets": [
        {
         "refId": "A",
         "expr": "sum((last_over_time(splitrange_replies_total{run=\"$run\", party=\"split-server\", outcome=\"withheld\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))) and on (client) (last_over_time(splitrange_client_info{run=\"$run\", party=\"orchestrator\", role=\"honest\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))) / sum((last_over_time(splitrange_replies_total{run=\"$run\", party=\"split-server\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))) and on (client) (last_over_time(splitrange_client_info{run=\"$run\", party=\"orchestrator\", role=\"honest\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))))",
         "legendFormat": "Honest replies withheld",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "blue"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 6,
       "gridPos": {
        "x": 20,
        "y": 0,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Run",
       "description": "Its last known state.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_run_state{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Run",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "none",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "text"
         },
         "mappings": [
          {
           "type": "value",
           "options": {
            "0": {
             "text": "running"
            },
            "1": {
             "text": "completed"
            },
            "2": {
             "text": "failed"
            },
            "3": {
             "text": "interrupted"
            }
           }
          }
         ]
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 7,
       "gridPos": {
        "x": 0,
        "y": 4,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Leak, strongest attacker",
       "description": "The mean PSNR of images rebuilt by the attacker that got most. Higher is a worse leak.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_inversion_psnr{run=\"$run\", party=\"orchestrator\", attacker=\"strongest\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Leak, strongest attacker",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "dB",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "red"
         },
         "decimals": 1
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 8,
       "gridPos": {
        "x": 4,
        "y": 4,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Leak, naive attacker",
       "description": "The mean PSNR of images rebuilt in ignorance of the defence. Higher is a worse leak.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_inversion_psnr{run=\"$run\", party=\"orchestrator\", attacker=\"naive\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Leak, naive attacker",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "dB",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "orange"
         },
         "decimals": 1
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 9,
       "gridPos": {
        "x": 8,
        "y": 4,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Leak with no defence",
       "description": "The mean PSNR of the same images, rebuilt from undefended updates. Higher is a worse leak.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_inversion_psnr{run=\"$run\", party=\"orchestrator\", attacker=\"undefended\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Leak with no defence",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "dB",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "text"
         },
         "decimals": 1
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 10,
       "gridPos": {
        "x": 12,
        "y": 4,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Blind guess",
       "description": "The mean PSNR of the average image, which takes no update. Higher is a worse leak.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_inversion_psnr{run=\"$run\", party=\"orchestrator\", attacker=\"floor\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Blind guess",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "dB",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "text"
         },
         "decimals": 1
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 11,
       "gridPos": {
        "x": 16,
        "y": 4,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Encrypted",
       "description": "The share of an update's weights.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_encrypted_fraction{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Encrypted",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "blue"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 12,
       "gridPos": {
        "x": 20,
        "y": 4,
        "w": 4,
        "h": 4
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "stat",
       "title": "Upload",
       "description": "One client's last update.",
       "targets": [
        {
         "refId": "A",
         "expr": "(last_over_time(splitrange_upload_bytes{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d])))))",
         "legendFormat": "Upload",
         "instant": true
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "decbytes",
         "noValue": "n/a",
         "color": {
          "mode": "fixed",
          "fixedColor": "blue"
         }
        },
        "overrides": []
       },
       "options": {
        "reduceOptions": {
         "calcs": [
          "lastNotNull"
         ]
        },
        "graphMode": "none",
        "colorMode": "value"
       }
      },
      {
       "id": 13,
       "gridPos": {
        "x": 0,
        "y": 8,
        "w": 12,
        "h": 9
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Target against surrogate",
       "targets": [
        {
         "refId": "A",
         "expr": "splitrange_target_accuracy{run=\"$run\", party=\"orchestrator\"}",
         "legendFormat": "target accuracy"
        },
        {
         "refId": "B",
         "expr": "splitrange_attack_accuracy{run=\"$run\", party=\"orchestrator\"}",
         "legendFormat": "surrogate accuracy"
        },
        {
         "refId": "C",
         "expr": "splitrange_attack_fidelity{run=\"$run\", party=\"orchestrator\"}",
         "legendFormat": "fidelity"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "min": 0,
         "custom": {
          "lineWidth": 2
         },
         "max": 1
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 14,
       "gridPos": {
        "x": 12,
        "y": 8,
        "w": 12,
        "h": 9
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Loss by client",
       "targets": [
        {
         "refId": "A",
         "expr": "splitrange_loss{run=\"$run\", party=~\"split-server|orchestrator\"} * on (client) group_left (role) max by (client, role) ((last_over_time(splitrange_client_info{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))))",
         "legendFormat": "{{client}} ({{role}})"
        },
        {
         "refId": "B",
         "expr": "splitrange_dispatch_threshold{run=\"$run\", party=\"split-server\"}",
         "legendFormat": "dispatch threshold"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "none",
         "min": 0,
         "custom": {
          "lineWidth": 2
         }
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 15,
       "gridPos": {
        "x": 0,
        "y": 17,
        "w": 8,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Replies by client",
       "targets": [
        {
         "refId": "A",
         "expr": "sum by (client, outcome) (splitrange_replies_total{run=\"$run\"}) * on (client) group_left (role) max by (client, role) ((last_over_time(splitrange_client_info{run=\"$run\", party=\"orchestrator\"}[15d]) unless on (instance) (last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]) < scalar(max(last_over_time(splitrange_run_start_seconds{run=\"$run\", party=\"orchestrator\"}[15d]))))))",
         "legendFormat": "{{client}} ({{role}}) {{outcome}}"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "none",
         "min": 0,
         "custom": {
          "lineWidth": 2
         }
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 16,
       "gridPos": {
        "x": 8,
        "y": 17,
        "w": 8,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Traffic",
       "targets": [
        {
         "refId": "A",
         "expr": "sum by (method, direction) (rate(splitrange_rpc_bytes_total{run=\"$run\", method=~\"(SplitServer|Aggregator|KeyService)/.*\"}[$__rate_interval]))",
         "legendFormat": "{{method}} {{direction}}"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "Bps",
         "min": 0,
         "custom": {
          "lineWidth": 2
         }
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 17,
       "gridPos": {
        "x": 16,
        "y": 17,
        "w": 8,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Encryption time so far, all parties",
       "targets": [
        {
         "refId": "A",
         "expr": "sum by (operation) (splitrange_encryption_seconds_total{run=\"$run\"})",
         "legendFormat": "{{operation}}"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "s",
         "min": 0,
         "custom": {
          "lineWidth": 2
         }
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 18,
       "gridPos": {
        "x": 0,
        "y": 25,
        "w": 6,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Mean latency so far",
       "targets": [
        {
         "refId": "A",
         "expr": "sum(splitrange_round_seconds_sum{run=\"$run\"}) / sum(splitrange_round_seconds_count{run=\"$run\"})",
         "legendFormat": "round"
        },
        {
         "refId": "B",
         "expr": "sum(splitrange_step_seconds_sum{run=\"$run\"}) / sum(splitrange_step_seconds_count{run=\"$run\"})",
         "legendFormat": "step"
        },
        {
         "refId": "C",
         "expr": "sum(splitrange_reply_seconds_sum{run=\"$run\"}) / sum(splitrange_reply_seconds_count{run=\"$run\"})",
         "legendFormat": "reply"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "s",
         "min": 0,
         "custom": {
          "lineWidth": 2
         }
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 19,
       "gridPos": {
        "x": 6,
        "y": 25,
        "w": 6,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Services up",
       "targets": [
        {
         "refId": "A",
         "expr": "count(splitrange_party_info{run=\"$run\"})",
         "legendFormat": "parties"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "none",
         "min": 0,
         "custom": {
          "lineWidth": 2
         },
         "decimals": 0
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 20,
       "gridPos": {
        "x": 12,
        "y": 25,
        "w": 6,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Rounds",
       "targets": [
        {
         "refId": "A",
         "expr": "splitrange_rounds_finished{run=\"$run\", party=\"orchestrator\"}",
         "legendFormat": "finished"
        },
        {
         "refId": "B",
         "expr": "splitrange_rounds_planned{run=\"$run\", party=\"orchestrator\"}",
         "legendFormat": "planned"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "none",
         "min": 0,
         "custom": {
          "lineWidth": 2
         },
         "decimals": 0
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      },
      {
       "id": 21,
       "gridPos": {
        "x": 18,
        "y": 25,
        "w": 6,
        "h": 8
       },
       "datasource": {
        "type": "prometheus",
        "uid": "splitrange"
       },
       "type": "timeseries",
       "title": "Inversion",
       "targets": [
        {
         "refId": "A",
         "expr": "splitrange_inversion_progress{run=\"$run\", party=\"orchestrator\"}",
         "legendFormat": "done"
        }
       ],
       "fieldConfig": {
        "defaults": {
         "unit": "percentunit",
         "min": 0,
         "custom": {
          "lineWidth": 2
         },
         "max": 1
        },
        "overrides": [
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*(attacker|surrogate).*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "red"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "target.*"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "blue"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": "fidelity"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "orange"
            }
           }
          ]
         },
         {
          "matcher": {
           "id": "byRegexp",
           "options": ".*threshold"
          },
          "properties": [
           {
            "id": "color",
            "value": {
             "mode": "fixed",
             "fixedColor": "text"
            }
           }
          ]
         }
        ]
       }
      }
     ]
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: splitrange-grafana
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: grafana
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: splitrange-monitoring
      app.kubernetes.io/component: grafana
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange-monitoring
        app.kubernetes.io/component: grafana
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 472
        runAsGroup: 472
        fsGroup: 472
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: grafana
        image: grafana/grafana:12.1.1
        env:
        - name: GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION
          value: 'true'
        - name: GF_AUTH_BASIC_ENABLED
          value: 'false'
        - name: GF_AUTH_DISABLE_LOGIN_FORM
          value: 'true'
        - name: GF_AUTH_ANONYMOUS_ENABLED
          value: 'true'
        - name: GF_AUTH_ANONYMOUS_ORG_ROLE
          value: Viewer
        - name: GF_ANALYTICS_REPORTING_ENABLED
          value: 'false'
        - name: GF_ANALYTICS_CHECK_FOR_UPDATES
          value: 'false'
        - name: GF_PLUGINS_PREINSTALL_DISABLED
          value: 'true'
        - name: GF_DASHBOARDS_MIN_REFRESH_INTERVAL
          value: '2s'
        - name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH
          value: /etc/grafana/provisioning/dashboards/splitrange.json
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
        - name: data
          mountPath: /var/lib/grafana
          readOnly: false
        - name: config
          mountPath: /etc/grafana/provisioning
          readOnly: true
        startupProbe:
          httpGet:
            path: /api/health
            port: 3000
          timeoutSeconds: 10
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /api/health
            port: 3000
          timeoutSeconds: 10
          periodSeconds: 10
        livenessProbe:
          httpGet:
            path: /api/health
            port: 3000
          timeoutSeconds: 10
          periodSeconds: 30
          failureThreshold: 10
        resources:
          requests:
            cpu: '100m'
            memory: '256Mi'
      volumes:
      - name: tmp
        emptyDir: {}
      - name: data
        emptyDir: {}
      - name: config
        configMap:
          name: splitrange-grafana
          items:
          - key: datasources.prometheus.yml
            path: datasources/prometheus.yml
          - key: dashboards.provider.yml
            path: dashboards/provider.yml
          - key: dashboards.splitrange.json
            path: dashboards/splitrange.json
---
apiVersion: v1
kind: Service
metadata:
  name: splitrange-grafana
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: grafana
spec:
  selector:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: grafana
  ports:
  - port: 3000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: splitrange-grafana
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: grafana
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange-monitoring
      app.kubernetes.io/component: grafana
  policyTypes:
  - Ingress
  - Egress
  ingress: []
  egress:
  - to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: prometheus
    ports:
    - protocol: TCP
      port: 9090
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53

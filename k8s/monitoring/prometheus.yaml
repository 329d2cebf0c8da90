# Written by `splitrange deploy`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: splitrange-prometheus
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: prometheus
data:
  prometheus.yml: |
    # Written by `splitrange deploy`.
    global:
      scrape_interval: '2s'
    rule_files:
    - alerts.yml
    scrape_configs:
    - job_name: splitrange
      dns_sd_configs:
      - names:
        - splitrange-metrics
        type: A
        port: 9100
        refresh_interval: '2s'
  alerts.yml: |
    groups:
      - name: splitrange
        interval: 5s
        rules:
          - alert: RepliesMostlyWithheld
            expr: >-
              sum by (run, client) (increase(splitrange_replies_total{outcome="withheld"}[2m]))
              / sum by (run, client) (increase(splitrange_replies_total[2m])) > 0.5
            for: 10s
            labels:
              severity: warning
            annotations:
              summary: "{{ $labels.client }} has most of its replies withheld in {{ $labels.run }}"

          - alert: FidelityOverLimit
            expr: max by (run) (splitrange_attack_fidelity{party="orchestrator"}) > 0.7
            for: 10s
            labels:
              severity: critical
            annotations:
              summary: "The surrogate agrees with the target on {{ $value | humanizePercentage }} in {{ $labels.run }}"

          - alert: RoundStalled
            expr: >-
              max by (run) (changes(splitrange_step_seconds_count[5m])) == 0
              and on (run) splitrange_run_state{party="orchestrator"} == 0
              unless on (run) changes(splitrange_inversion_progress{party="orchestrator"}[5m]) > 0
            for: 5m
            labels:
              severity: warning
            annotations:
              summary: "No step has ended for ten minutes in {{ $labels.run }}"

          # Not by `up`: a Pod that ends is no longer a target, and every service ends with a completed run.
          # A Pod that is replaced leaves its last state behind, so only the latest `instance` counts.
          - alert: ServiceDown
            expr: >-
              (
                max by (run, party) (last_over_time(splitrange_party_info[15m]))
                unless max by (run, party) (splitrange_party_info)
              )
              and on (run) (
                last_over_time(splitrange_run_state{party="orchestrator"}[15m]) != 1 != 3
                and on (run, instance)
                topk by (run) (1, max_over_time(timestamp(splitrange_run_state{party="orchestrator"})[15m:1s]))
              )
            for: 15s
            labels:
              severity: critical
            annotations:
              summary: "{{ $labels.party }} is down, and {{ $labels.run }} has not completed"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: splitrange-prometheus
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: prometheus
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: splitrange-monitoring
      app.kubernetes.io/component: prometheus
  template:
    metadata:
      labels:
        app.kubernetes.io/name: splitrange-monitoring
        app.kubernetes.io/component: prometheus
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: prometheus
        image: prom/prometheus:v3.5.0
        args:
        - --config.file=/etc/prometheus/prometheus.yml
        - --storage.tsdb.path=/prometheus
        - --web.listen-address=:9090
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
          mountPath: /prometheus
          readOnly: false
        - name: config
          mountPath: /etc/prometheus
          readOnly: true
        startupProbe:
          httpGet:
            path: /-/ready
            port: 9090
          timeoutSeconds: 10
          periodSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /-/ready
            port: 9090
          timeoutSeconds: 10
          periodSeconds: 10
        livenessProbe:
          httpGet:
            path: /-/ready
            port: 9090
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
          name: splitrange-prometheus
          items:
          - key: prometheus.yml
            path: prometheus.yml
          - key: alerts.yml
            path: alerts.yml
---
apiVersion: v1
kind: Service
metadata:
  name: splitrange-prometheus
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: prometheus
spec:
  selector:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: prometheus
  ports:
  - port: 9090
---
apiVersion: v1
kind: Service
metadata:
  name: splitrange-metrics
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: prometheus
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: splitrange
  ports:
  - port: 9100
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: splitrange-prometheus
  labels:
    app.kubernetes.io/name: splitrange-monitoring
    app.kubernetes.io/component: prometheus
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange-monitoring
      app.kubernetes.io/component: prometheus
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: grafana
    ports:
    - protocol: TCP
      port: 9090
  egress:
  - to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
    ports:
    - protocol: TCP
      port: 9100
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53

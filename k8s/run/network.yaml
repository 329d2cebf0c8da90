# Written by `splitrange deploy`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-split-server
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: split-server
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange
      app.kubernetes.io/instance: demo
      app.kubernetes.io/component: split-server
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: client
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: orchestrator
    ports:
    - protocol: TCP
      port: 7000
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: prometheus
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
      podSelector:
        matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values:
          - splitrange
    ports:
    - protocol: TCP
      port: 9100
  egress:
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53
---
apiVersion: v1
kind: Service
metadata:
  name: demo-split-server
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: split-server
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: split-server
  ports:
  - port: 7000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-aggregator
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: aggregator
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange
      app.kubernetes.io/instance: demo
      app.kubernetes.io/component: aggregator
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: client
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: orchestrator
    ports:
    - protocol: TCP
      port: 7000
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: prometheus
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
      podSelector:
        matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values:
          - splitrange
    ports:
    - protocol: TCP
      port: 9100
  egress:
  - to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: key-service
    ports:
    - protocol: TCP
      port: 7000
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53
---
apiVersion: v1
kind: Service
metadata:
  name: demo-aggregator
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: aggregator
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: aggregator
  ports:
  - port: 7000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-key-service
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: key-service
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange
      app.kubernetes.io/instance: demo
      app.kubernetes.io/component: key-service
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: aggregator
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: orchestrator
    ports:
    - protocol: TCP
      port: 7000
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: prometheus
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
      podSelector:
        matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values:
          - splitrange
    ports:
    - protocol: TCP
      port: 9100
  egress:
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53
---
apiVersion: v1
kind: Service
metadata:
  name: demo-key-service
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: key-service
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: key-service
  ports:
  - port: 7000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-client
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: client
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange
      app.kubernetes.io/instance: demo
      app.kubernetes.io/component: client
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: orchestrator
    ports:
    - protocol: TCP
      port: 7000
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: prometheus
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
      podSelector:
        matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values:
          - splitrange
    ports:
    - protocol: TCP
      port: 9100
  egress:
  - to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: split-server
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: aggregator
    ports:
    - protocol: TCP
      port: 7000
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53
---
apiVersion: v1
kind: Service
metadata:
  name: demo-client
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: client
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: client
  ports:
  - port: 7000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-orchestrator
  labels:
    app.kubernetes.io/name: splitrange
    app.kubernetes.io/instance: demo
    app.kubernetes.io/component: orchestrator
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: splitrange
      app.kubernetes.io/instance: demo
      app.kubernetes.io/component: orchestrator
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange-monitoring
          app.kubernetes.io/component: prometheus
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
      podSelector:
        matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values:
          - splitrange
    ports:
    - protocol: TCP
      port: 9100
  egress:
  - to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: split-server
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: aggregator
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: key-service
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: splitrange
          app.kubernetes.io/instance: demo
          app.kubernetes.io/component: client
    ports:
    - protocol: TCP
      port: 7000
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53

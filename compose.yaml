# Written by `splitrange deploy`.
name: splitrange-demo
services:
  certificates:
    image: splitrange:0.7.0
    pull_policy: build
    build:
      context: '.'
      dockerfile: docker/Dockerfile
      args:
        TORCH: cpu
    command:
    - certificates
    - --out=/credentials
    - --volumes
    user: '0'
    network_mode: none
    volumes:
    - credentials-split-server:/credentials/split-server
    - credentials-aggregator:/credentials/aggregator
    - credentials-key-service:/credentials/key-service
    - credentials-client-0:/credentials/client-0
    - credentials-client-1:/credentials/client-1
    - credentials-client-2:/credentials/client-2
    - credentials-client-3:/credentials/client-3
    - credentials-client-4:/credentials/client-4
    - credentials-orchestrator:/credentials/orchestrator
    - credentials-authority:/credentials/authority
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
  split-server:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
      metrics-split-server:
        aliases:
        - split-server-metrics
    volumes:
    - credentials-split-server:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - split-server
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=split-server-metrics:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/split-server-metrics/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  aggregator:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
      keys: {}
      metrics-aggregator:
        aliases:
        - aggregator-metrics
    volumes:
    - credentials-aggregator:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - aggregator
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=aggregator-metrics:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/aggregator-metrics/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  key-service:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      keys: {}
      metrics-key-service:
        aliases:
        - key-service-metrics
    volumes:
    - credentials-key-service:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - key-service
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=key-service-metrics:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/key-service-metrics/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  client-0:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
    volumes:
    - credentials-client-0:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - client
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=127.0.0.1:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  client-1:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
    volumes:
    - credentials-client-1:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - client
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=127.0.0.1:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  client-2:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
    volumes:
    - credentials-client-2:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - client
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=127.0.0.1:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  client-3:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
    volumes:
    - credentials-client-3:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - client
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=127.0.0.1:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  client-4:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
    volumes:
    - credentials-client-4:/credentials:ro
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    command:
    - serve
    - client
    - --credentials=/credentials
    - --listen=0.0.0.0:7000
    - --metrics=127.0.0.1:9100
    - --threads=1
    - --lease=1800
    depends_on:
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9100
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
  orchestrator:
    image: splitrange:0.7.0
    pull_policy: never
    networks:
      federation: {}
      keys: {}
      metrics-orchestrator:
        aliases:
        - orchestrator-metrics
    volumes:
    - credentials-orchestrator:/credentials:ro
    - type: bind
      source: './compose/orchestrator'
      target: /config
      read_only: true
    - type: bind
      source: './runs'
      target: /work/runs
      read_only: false
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    restart: on-failure:6
    entrypoint:
    - as-owner-of
    - /work/runs
    - splitrange
    user: '0'
    cap_add:
    - SETUID
    - SETGID
    command:
    - run
    - /config/demo.toml
    - --services=/config/_services.toml
    - --metrics=orchestrator-metrics:9100
    - --launch=compose
    depends_on:
      split-server:
        condition: service_healthy
      aggregator:
        condition: service_healthy
      key-service:
        condition: service_healthy
      client-0:
        condition: service_healthy
      client-1:
        condition: service_healthy
      client-2:
        condition: service_healthy
      client-3:
        condition: service_healthy
      client-4:
        condition: service_healthy
      prometheus:
        condition: service_healthy
      grafana:
        condition: service_healthy
    stop_grace_period: '20s'
  prometheus:
    image: prom/prometheus:v3.5.0
    command:
    - --config.file=/etc/prometheus/prometheus.yml
    - --storage.tsdb.path=/prometheus
    - --web.listen-address=prometheus-web:9090
    networks:
      dashboard:
        aliases:
        - prometheus-web
      metrics-split-server: {}
      metrics-aggregator: {}
      metrics-key-service: {}
      metrics-orchestrator: {}
    ports:
    - '127.0.0.1:9090:9090'
    volumes:
    - type: bind
      source: './compose/prometheus'
      target: /etc/prometheus
      read_only: true
    - prometheus:/prometheus
    healthcheck:
      test:
      - CMD
      - wget
      - -q
      - -Y
      - 'off'
      - -O
      - /dev/null
      - http://prometheus-web:9090/-/ready
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: 'true'
      GF_AUTH_BASIC_ENABLED: 'false'
      GF_AUTH_DISABLE_LOGIN_FORM: 'true'
      GF_AUTH_ANONYMOUS_ENABLED: 'true'
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: 'false'
      GF_ANALYTICS_CHECK_FOR_UPDATES: 'false'
      GF_PLUGINS_PREINSTALL_DISABLED: 'true'
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: '2s'
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/splitrange.json
    networks:
      dashboard: {}
    ports:
    - '127.0.0.1:3000:3000'
    volumes:
    - type: bind
      source: './compose/grafana'
      target: /etc/grafana/provisioning
      read_only: true
    - grafana:/var/lib/grafana
    depends_on:
      prometheus:
        condition: service_healthy
    healthcheck:
      test:
      - CMD
      - wget
      - -q
      - -Y
      - 'off'
      - -O
      - /dev/null
      - http://127.0.0.1:3000/api/health
      interval: '3s'
      timeout: '10s'
      start_period: '5m'
    attach: false
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
networks:
  federation:
    internal: true
  metrics-split-server:
    internal: true
  keys:
    internal: true
  metrics-aggregator:
    internal: true
  metrics-key-service:
    internal: true
  metrics-orchestrator:
    internal: true
  dashboard:
    internal: false
volumes:
  credentials-split-server: {}
  credentials-aggregator: {}
  credentials-key-service: {}
  credentials-client-0: {}
  credentials-client-1: {}
  credentials-client-2: {}
  credentials-client-3: {}
  credentials-client-4: {}
  credentials-orchestrator: {}
  credentials-authority: {}
  prometheus: {}
  grafana: {}

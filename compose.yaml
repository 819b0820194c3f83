# A stack for one machine: only PostgreSQL asks for a password, so every port is on loopback. See docs/stack.md.
name: harness

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    restart: unless-stopped
    mem_limit: 512m
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ./otel-collector.yaml:/etc/otelcol-contrib/config.yaml:ro
      - collector-queue:/var/lib/otelcol
    depends_on:
      collector-queue-owner:
        condition: service_completed_successfully
      jaeger:
        condition: service_started

  # A new volume belongs to root, and the Collector's image has no shell to change that.
  collector-queue-owner:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /var/lib/otelcol]
    network_mode: none
    volumes:
      - collector-queue:/var/lib/otelcol

  jaeger:
    # Later versions drop the search API that Grafana's datasource uses.
    image: jaegertracing/jaeger:2.20.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:16686:16686

  # `harness metrics`: the totals of every run in the ledger, however short it was.
  ledger-metrics:
    build: .
    pull_policy: build
    restart: unless-stopped
    init: true
    environment:
      HARNESS_HOME: /host/.harness
      # The database in place of the folder, while its password is set.
      HARNESS_LEDGER: ${HARNESS_POSTGRES_PASSWORD:+postgresql://harness@postgres:5432/harness}
      PGPASSWORD: ${HARNESS_POSTGRES_PASSWORD:-}
    volumes:
      # HARNESS_HOME if it is set, else this folder. A mount of ./.harness itself would be created by
      # Docker, for root, and would go stale when the ledger is deleted.
      - type: bind
        source: ${HARNESS_HOME:-.}
        target: /host${HARNESS_HOME:+/.harness}
        read_only: true
        bind:
          create_host_path: false
    read_only: true
    tmpfs: [/tmp] # a ledger in an older format is read through a converted copy
    cap_drop: [ALL]
    cap_add: [DAC_OVERRIDE] # to read a ledger that is private to its owner
    depends_on:
      postgres:
        condition: service_healthy
        required: false

  postgres:
    image: postgres:18.6
    profiles: [postgres]
    restart: unless-stopped
    environment:
      POSTGRES_USER: harness
      POSTGRES_DB: harness
      POSTGRES_PASSWORD: ${HARNESS_POSTGRES_PASSWORD:-} # the image refuses to start with an empty one
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username harness
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v3.14.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./dashboards/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    # Counting begins at the first reading of the ledger. Grafana waits for that, and so does `docker compose up`.
    healthcheck:
      test: promtool query instant http://127.0.0.1:9090 'harness:watched{job="harness-ledger"}' | grep -q ledger
      interval: 5s
      retries: 24

  grafana:
    image: grafana/grafana:13.2.2
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # a viewer may not open a trace in Explore
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      # Pins the Prometheus and Jaeger datasources to the plugins in this image. A failed update unregisters them.
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/harness/dashboards/overview.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards:/etc/harness/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus:
        condition: service_healthy

volumes:
  collector-queue:
  grafana:
  postgres:
  prometheus:

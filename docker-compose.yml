# Needs TYPICA_API_KEY, REDIS_PASSWORD and GRAFANA_PASSWORD, which have no defaults. See docs/docker.md.
name: typica

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates

x-typica: &typica
  <<: *service
  build:
    context: .
    dockerfile: docker/Dockerfile
  user: "10001"
  volumes:
    - home:/home/typica # downloaded backbones
  depends_on:
    redis:
      condition: service_healthy

x-settings: &settings
  TYPICA_REDIS_URL: redis://:${REDIS_PASSWORD:?put it in .env, as docs/docker.md shows}@redis:6379
  TYPICA_LEARN: ${TYPICA_LEARN:-}
  TYPICA_BACKBONES: ${TYPICA_BACKBONES:-}
  TYPICA_CONTENT_BACKBONE: ${TYPICA_CONTENT_BACKBONE:-}
  TYPICA_INSPECTION_BACKBONE: ${TYPICA_INSPECTION_BACKBONE:-}

x-healthcheck: &healthcheck
  interval: 15s
  timeout: 10s
  start_period: 60s

services:
  api:
    <<: *typica
    command: [typica, serve, --host, 0.0.0.0, --no-worker]
    environment:
      <<: *settings
      TYPICA_DATABASE_URL: postgresql://typica:${POSTGRES_PASSWORD:-${REDIS_PASSWORD}}@postgres:5432/typica
      TYPICA_API_KEY: ${TYPICA_API_KEY:?put it in .env, as docs/docker.md shows}
      TYPICA_INGEST_KEY: ${TYPICA_INGEST_KEY:-}
      TYPICA_MQTT_URL: ${TYPICA_MQTT_URL:-}
      TYPICA_NOTIFY: ${TYPICA_NOTIFY:-}
      TYPICA_PUBLIC_URL: ${TYPICA_PUBLIC_URL:-http://127.0.0.1:${TYPICA_PORT:-8000}}
      TZ: ${TZ:-UTC}
    ports: ["127.0.0.1:${TYPICA_PORT:-8000}:8000"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  worker:
    <<: *typica
    command: [typica, worker]
    environment: *settings
    healthcheck:
      <<: *healthcheck
      test: [CMD, typica, worker, --check]

  watch:
    <<: *service
    profiles: [cameras]
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: client
    user: "10001"
    command: [typica-client, watch, /etc/typica/cameras.toml]
    env_file:
      - path: cameras.env # the passwords that cameras.toml names
        required: false
    environment:
      TYPICA_URL: http://api:8000
      TYPICA_API_KEY: ${TYPICA_API_KEY}
      TZ: ${TZ:-UTC}
    volumes:
      - type: bind
        source: ./cameras.toml
        target: /etc/typica/cameras.toml
        read_only: true
        bind: {create_host_path: false}
      - watch:/home/typica # the journal of the files that were sent
    depends_on: [api]

  redis:
    <<: *service
    image: valkey/valkey:9.1-alpine
    user: valkey
    # An acknowledged batch is on disk only if every write is synced, and nothing may be evicted.
    command:
      - valkey-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
      - --requirepass
      - ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - redis:/data
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]

  # The API does not wait for it: records stay in Redis until it answers.
  postgres:
    <<: *service
    image: postgres:18-alpine
    user: postgres
    environment:
      POSTGRES_USER: typica
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-${REDIS_PASSWORD}}
    shm_size: 256mb
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --username=typica]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    user: "65534" # nobody; Compose 2.40.1 cannot give a secret to a user by name
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d # long enough to see a lens foul
    secrets: [api_key]
    volumes:
      - ./docker/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put it in .env, as docs/docker.md shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/typica.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./docker/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./docker/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

secrets:
  api_key:
    environment: TYPICA_API_KEY

volumes:
  watch:
  home:
  redis:
  postgres:
  prometheus:
  grafana:

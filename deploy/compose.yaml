# Three NATS servers, workers and a gateway. From the repository's root:
#
#   (umask 077; deploy/new-secrets > deploy/.env)
#   docker compose -f deploy/compose.yaml up --build --scale worker=4
name: agentfold

x-nats: &nats
  image: nats:2.15.3-alpine
  command: [--config, /etc/nats/server.conf]
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 2s
    retries: 60

x-nats-environment: &nats-environment
  NATS_ROUTES: >-
    ["nats://route:${ROUTE_PASSWORD}@nats-1:6222", "nats://route:${ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-3:6222"]
  ROUTE_PASSWORD: ${ROUTE_PASSWORD:?run deploy/new-secrets > deploy/.env}
  WORKER_PASSWORD: ${WORKER_PASSWORD:?}
  PROJECTION_PASSWORD: ${PROJECTION_PASSWORD:?}
  GATEWAY_PASSWORD: ${GATEWAY_PASSWORD:?}
  OPERATOR_PASSWORD: ${OPERATOR_PASSWORD:?}
  ACME_RUNTIME_PASSWORD: ${ACME_RUNTIME_PASSWORD:?}
  ACME_UI_PASSWORD: ${ACME_UI_PASSWORD:?}

x-agentfold: &agentfold
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  depends_on:
    nats-1: { condition: service_healthy }
    nats-2: { condition: service_healthy }
    nats-3: { condition: service_healthy }

x-agentfold-environment: &agentfold-environment
  AGENTFOLD_NATS_URL: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
  AGENTFOLD_REPLICAS: "3"

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-1 }
    volumes: ["./nats:/etc/nats:ro", "nats-1:/data"]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-2 }
    volumes: ["./nats:/etc/nats:ro", "nats-2:/data"]
    ports: ["127.0.0.1:4223:4222"]
  nats-3:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-3 }
    volumes: ["./nats:/etc/nats:ro", "nats-3:/data"]
    ports: ["127.0.0.1:4224:4222"]

  worker:
    <<: *agentfold
    command: [worker]
    restart: unless-stopped
    deploy: { replicas: 2 }
    environment:
      <<: *agentfold-environment
      AGENTFOLD_NATS_USER: worker
      AGENTFOLD_NATS_PASSWORD: ${WORKER_PASSWORD:?}
      AGENTFOLD_NATS_INBOX_PREFIX: _INBOX_worker

  gateway:
    <<: *agentfold
    command: [gateway]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *agentfold-environment
      AGENTFOLD_NATS_USER: gateway
      AGENTFOLD_NATS_PASSWORD: ${GATEWAY_PASSWORD:?}
      AGENTFOLD_NATS_INBOX_PREFIX: _INBOX_gateway
      AGENTFOLD_AUTH_SECRET: ${AUTH_SECRET:?}

  # docker compose -f deploy/compose.yaml run --rm operator status
  operator:
    <<: *agentfold
    profiles: [tools]
    command: [status]
    environment:
      <<: *agentfold-environment
      AGENTFOLD_NATS_USER: operator
      AGENTFOLD_NATS_PASSWORD: ${OPERATOR_PASSWORD:?}
      AGENTFOLD_AUTH_SECRET: ${AUTH_SECRET:?}

volumes:
  nats-1:
  nats-2:
  nats-3:

# One server, and workers that join it. From the checkout:
#   export HEADRACE_API_KEY=$(openssl rand -hex 16) HEADRACE_JOIN_SECRET=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up
name: headrace

x-headrace: &headrace
  build:
    context: ..
    dockerfile: deploy/docker/cpu.Dockerfile
  init: true
  read_only: true
  tmpfs: ["/tmp:exec"]
  volumes: ["home:/var/lib/headrace"]
  cap_drop: [ALL]
  restart: unless-stopped
  # Open streams get 25 s.
  stop_grace_period: 30s

services:
  server:
    <<: *headrace
    command: [serve, &model "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --replicas=0, --join-port=8003]
    environment:
      HEADRACE_API_KEY: ${HEADRACE_API_KEY:?set it to the key that clients will give}
      HEADRACE_JOIN_SECRET: &secret ${HEADRACE_JOIN_SECRET:?set it to 16 or more random characters}
      HEADRACE_ADMIN_KEY:
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/v2/health/ready")
      start_period: 10m

  worker:
    <<: *headrace
    command: [worker, *model, "--join=server:8003", --ready-file=/tmp/ready]
    environment:
      HEADRACE_JOIN_SECRET: *secret
      HF_TOKEN:
    healthcheck:
      test: [CMD, test, -e, /tmp/ready]
      start_period: 10m

volumes:
  home:

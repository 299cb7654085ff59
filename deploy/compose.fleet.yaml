# A fleet on one machine, to start from. docs/fleet.md says what to change for more.
x-ours: &ours
  image: reelbolt-sandbox-executor:local
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  depends_on: [nats]
  restart: unless-stopped

services:
  nats:
    image: ${NATS_IMAGE:-nats:2}
    command: [--config, /etc/nats.conf, --store_dir, /data]
    environment:
      NATS_GATEWAY_PASSWORD: ${NATS_GATEWAY_PASSWORD:?set it to random letters}
      NATS_HOST_PASSWORD: ${NATS_HOST_PASSWORD:?set it to random letters}
    volumes: [./nats.conf:/etc/nats.conf:ro, nats:/data]
    restart: unless-stopped

  gateway:
    <<: *ours
    command: [gateway]
    environment:
      SANDBOX_API_TOKEN: ${SANDBOX_API_TOKEN:?set it to a long random secret}
      SANDBOX_NATS_URL: nats://gateway:${NATS_GATEWAY_PASSWORD}@nats:4222
    ports: ["127.0.0.1:${SANDBOX_PORT:-8080}:8080"]
    healthcheck:
      test: [CMD, sandbox-executor, health]

  host:
    <<: *ours
    command: [host]
    environment:
      SANDBOX_NATS_URL: nats://default:${NATS_HOST_PASSWORD}@nats:4222
      SANDBOX_ROOT: ${SANDBOX_ROOT:-/var/lib/reelbolt/sandboxes}
      SANDBOX_IMAGE: ${SANDBOX_IMAGE:-}
    volumes:
      - ${SANDBOX_ENGINE_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${SANDBOX_ROOT:-/var/lib/reelbolt/sandboxes}:${SANDBOX_ROOT:-/var/lib/reelbolt/sandboxes}
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    stop_grace_period: 11m

volumes:
  nats:

# SANDBOX_API_TOKEN=... docker compose up --build --detach
services:
  # Builds the image that sandboxes run, and exits.
  sandbox-runtime:
    image: reelbolt-sandbox-runtime:local
    build:
      context: .
      dockerfile: runtime-image/Dockerfile
    entrypoint: ["true"]
    network_mode: none

  sandbox-executor:
    image: reelbolt-sandbox-executor:local
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        VERSION: ${VERSION:-}
    depends_on:
      sandbox-runtime:
        condition: service_completed_successfully
    environment:
      SANDBOX_API_TOKEN: ${SANDBOX_API_TOKEN:?set SANDBOX_API_TOKEN to a long random secret}
      SANDBOX_ROOT: ${SANDBOX_ROOT:-/var/lib/reelbolt/sandboxes}
      SANDBOX_PROFILE: ${SANDBOX_PROFILE:-}
      SANDBOX_IMAGE: ${SANDBOX_IMAGE:-}
      SANDBOX_PREVIEW: ${SANDBOX_PREVIEW:-}
      SANDBOX_EXEC_ALLOW: ${SANDBOX_EXEC_ALLOW:-}
      SANDBOX_ALLOW_UNENFORCED_LIMITS: ${SANDBOX_ALLOW_UNENFORCED_LIMITS:-}
    volumes:
      - ${SANDBOX_ENGINE_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # The same path on both sides, because the daemon names its folders to the engine.
      - ${SANDBOX_ROOT:-/var/lib/reelbolt/sandboxes}:${SANDBOX_ROOT:-/var/lib/reelbolt/sandboxes}
    ports:
      - 127.0.0.1:${SANDBOX_PORT:-8080}:8080
    networks:
      - reelbolt
    read_only: true
    cap_drop: [ALL]
    # To manage the files of the sandboxes' user.
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    security_opt:
      - no-new-privileges
    healthcheck:
      test: ["CMD", "sandbox-executor", "health"]
      interval: 5s
      timeout: 4s
      # The first start unpacks the template.
      start_period: 2m
    stop_grace_period: 1m
    restart: unless-stopped

networks:
  # The client reaches the daemon here, at http://sandbox-executor:8080.
  reelbolt:
    name: reelbolt

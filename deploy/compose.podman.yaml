# What differs on Podman. From the top of the repository, with DOCKER_HOST at Podman's socket:
#   docker compose -f compose.yaml -f deploy/compose.podman.yaml up --build --detach
# Rootless, also set SANDBOX_ENGINE_SOCKET=$XDG_RUNTIME_DIR/podman/podman.sock and a SANDBOX_ROOT that you own.
services:
  sandbox-executor:
    depends_on:
      sandbox-runtime:
        # Podman may call a finished container `stopped`, which compose would wait on for ever.
        condition: service_started
    volumes:
      - ${SANDBOX_ENGINE_SOCKET:-/run/podman/podman.sock}:/var/run/docker.sock
    security_opt:
      # SELinux would keep it from the socket.
      - label=disable

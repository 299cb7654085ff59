# The image that sandboxes run. Build it from the top of the repository:
#   docker build -f runtime-image/Dockerfile -t reelbolt-sandbox-runtime:local .
ARG BASE_IMAGE=node:22-bookworm-slim

FROM ${BASE_IMAGE} AS system
# Debian's browser exists for amd64 and arm64, which Remotion's own download does not promise.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      chromium-headless-shell ffmpeg fonts-liberation fonts-noto-color-emoji \
 && rm -rf /var/lib/apt/lists/*

# The bundler's cache holds absolute paths, so the template is installed where sandboxes will see it.
FROM system AS template
RUN install -d -o node -g node /workspace
USER node
WORKDIR /workspace
COPY --chown=node:node template/ ./
# Behind a proxy that signs with its own CA, save that CA as runtime-image/extra-ca.crt.
# It stays in this stage.
COPY runtime-image/ /build/
RUN if [ -f /build/extra-ca.crt ]; then export NODE_EXTRA_CA_CERTS=/build/extra-ca.crt; fi \
 && npm ci --no-audit --no-fund --cache /tmp/npm \
 && rm -rf /tmp/npm
RUN sh /build/warm.sh

FROM system
COPY --from=template --chown=node:node /workspace /opt/remotion-template
USER node
WORKDIR /workspace

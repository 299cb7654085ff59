# The image that sandboxes run. Build it from the top of the repository:
#   docker build -f runtime-image/Dockerfile -t reelbolt-sandbox-runtime:local .
# Behind a proxy that signs with its own CA, save that CA as runtime-image/extra-ca.crt.
# It is used for npm during the build, and is not in the final image.
ARG BASE_IMAGE=node:22-bookworm-slim

FROM ${BASE_IMAGE} AS fonts
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-fonttools
WORKDIR /build
# The pattern lets the CA be absent.
COPY runtime-image/fonts/package.json runtime-image/fonts/package-lock.json runtime-image/extra-ca.cr[t] ./
RUN if [ -f /build/extra-ca.crt ]; then export NODE_EXTRA_CA_CERTS=/build/extra-ca.crt; fi \
 && npm ci --no-audit --no-fund
COPY runtime-image/fonts/install.py ./
RUN python3 install.py node_modules/@fontsource /fonts

FROM ${BASE_IMAGE} AS system
# Debian's browser exists for amd64 and arm64, which Remotion's own download does not promise.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      chromium-headless-shell ffmpeg libnss3-tools netbase tzdata \
      fonts-liberation fonts-noto-cjk fonts-noto-color-emoji fonts-noto-core \
 && rm -rf /var/lib/apt/lists/*
COPY --from=fonts /fonts /usr/local/share/fonts
COPY runtime-image/fonts/aliases.conf /etc/fonts/conf.d/52-aliases.conf
COPY runtime-image/headless-shell.sh /usr/local/bin/headless-shell
COPY runtime-image/link-browser.cjs /usr/local/lib/link-browser.cjs
# Sandboxes can't write the font cache, and without one each browser would read every font at its start.
RUN chmod 755 /usr/local/bin/headless-shell \
 && chmod 644 /usr/local/lib/link-browser.cjs /etc/fonts/conf.d/52-aliases.conf \
 && fc-cache --force
ENV NODE_OPTIONS=--require=/usr/local/lib/link-browser.cjs

# The bundler's cache holds absolute paths, so the template is installed where sandboxes will see it.
FROM system AS template
RUN install -d -o node -g node /workspace
USER node
WORKDIR /workspace
COPY --chown=node:node template/package.json template/package-lock.json ./
COPY --chown=node:node runtime-image/patch-google-fonts.mjs runtime-image/extra-ca.cr[t] /build/
RUN if [ -f /build/extra-ca.crt ]; then export NODE_EXTRA_CA_CERTS=/build/extra-ca.crt; fi \
 && npm ci --no-audit --no-fund --cache /tmp/npm \
 && rm -rf /tmp/npm \
 && node /build/patch-google-fonts.mjs /usr/local/share/fonts/families.json node_modules/@remotion/google-fonts
COPY --chown=node:node template/ ./
COPY --chown=node:node runtime-image/warm.sh /build/
RUN sh /build/warm.sh

FROM ${BASE_IMAGE} AS preview
USER root
WORKDIR /opt/preview
COPY runtime-image/preview/package.json runtime-image/preview/package-lock.json ./
COPY runtime-image/preview/package.json runtime-image/extra-ca.cr[t] /build/
RUN if [ -f /build/extra-ca.crt ]; then export NODE_EXTRA_CA_CERTS=/build/extra-ca.crt; fi \
 && npm ci --include=dev --no-audit --no-fund --ignore-scripts
COPY runtime-image/preview/ ./
RUN npm run build \
 && rm -r node_modules \
 && chmod -R a+rX .

# This target is the base image with only the preview server added: see docs/preview.md.
FROM ${BASE_IMAGE} AS with-preview
COPY --from=preview /opt/preview /opt/preview
ENV NODE_OPTIONS="$NODE_OPTIONS --require=/opt/preview/dist/src/preload/main.js"
LABEL sandbox-executor.preview.server="node /opt/preview/dist/src/server/main.js" \
      sandbox-executor.preview.commands="npx remotion compositions,npx remotion still" \
      sandbox-executor.preview.words="compositions,lint,still,tsc,typecheck"

FROM system
COPY --from=template --chown=node:node /workspace /opt/remotion-template
# Here link-browser.cjs loads the server's preload.
COPY --from=preview /opt/preview /opt/preview
LABEL sandbox-executor.preview.server="node /opt/preview/dist/src/server/main.js" \
      sandbox-executor.preview.commands="npx remotion compositions,npx remotion still" \
      sandbox-executor.preview.words="compositions,lint,still,tsc,typecheck"
USER node
WORKDIR /workspace
# Node's fetch and http then use the egress proxy. Node 22 would call that experimental at every start.
ENV NODE_USE_ENV_PROXY=1 NODE_OPTIONS="$NODE_OPTIONS --disable-warning=UNDICI-EHPA"

# An image for coding agents: Python, Node, git and a compiler, with an empty workspace.
ARG BASE_IMAGE=node:22-bookworm-slim

FROM ${BASE_IMAGE}
# The system is read-only, so pip can't harm it, and installs into the user's home instead.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash ca-certificates curl g++ git jq less make netbase patch procps ripgrep tzdata unzip \
      python-is-python3 python3-dev python3-pip python3-venv \
 && rm -rf /var/lib/apt/lists/* /usr/lib/python3*/EXTERNALLY-MANAGED
# Debian's login shells reset PATH.
RUN echo 'PATH=$HOME/.local/bin:$PATH' >/etc/profile.d/local-programs.sh
ENV PATH=/workspace/.sandbox-home/.local/bin:$PATH \
    npm_config_prefix=/workspace/.sandbox-home/.local \
    NODE_USE_ENV_PROXY=1 \
    NODE_OPTIONS=--disable-warning=UNDICI-EHPA
USER node
WORKDIR /workspace

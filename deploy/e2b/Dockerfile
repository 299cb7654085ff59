# The image of the E2B templates `base` and `code-interpreter-v1`: Python with ipykernel and the usual packages for data,
# Node, git and a compiler. Its user is `user`, whose home is writable.
ARG BASE_IMAGE=node:22-bookworm-slim

FROM ${BASE_IMAGE}
# The system is read-only, so pip can't harm it, and installs into the user's home instead.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash ca-certificates curl g++ git jq less make netbase patch procps ripgrep tzdata unzip \
      python-is-python3 python3-dev python3-pip python3-venv \
 && rm -rf /var/lib/apt/lists/* /usr/lib/python3*/EXTERNALLY-MANAGED
# The pattern lets the CA of a proxy be absent.
COPY deploy/e2b/requirements.txt runtime-image/extra-ca.cr[t] /build/
RUN if [ -f /build/extra-ca.crt ]; then export PIP_CERT=/build/extra-ca.crt; fi \
 && pip install --no-cache-dir --requirement /build/requirements.txt \
 && rm -r /build
# E2B's interpreter runs as root, so programs start contexts in its home.
RUN usermod --login user --home /home/user --move-home node && groupmod --new-name user node && chmod 755 /root
COPY deploy/e2b/interpreter /opt/interpreter
COPY deploy/e2b/bin /usr/local/bin
RUN chmod 755 /usr/local/bin/sudo /usr/local/bin/code-interpreter \
 && python -m compileall -q /opt/interpreter \
 && echo 'PATH=$HOME/.local/bin:$PATH' >/etc/profile.d/local-programs.sh
# Otherwise every sandbox would search all fonts at its first chart.
RUN su user -c 'python -c "import matplotlib.pyplot"'
ENV npm_config_prefix=/home/user/.local \
    NODE_USE_ENV_PROXY=1 \
    NODE_OPTIONS=--disable-warning=UNDICI-EHPA
LABEL sandbox-executor.writable=/home/user
USER user
WORKDIR /home/user

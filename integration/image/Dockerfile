# Another image with a template and a `node` user. Most tests start a daemon of their own, and this
# template unpacks in no time. Its `remotion` only prints what it was given.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
# The tests of terminals, of secrets and of task images use these.
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends curl git python3-venv vim-tiny >/dev/null \
 && rm -rf /var/lib/apt/lists
WORKDIR /opt/remotion-template
RUN mkdir -p src node_modules/.bin node_modules/.remotion node_modules/.cache node_modules/sample/lib \
 && echo '{"name":"small","dependencies":{"sample":"1.0.0"},"scripts":{"build":"echo built","render":"echo rendered","typecheck":"echo checked","compositions":"echo listed","lint":"echo linted"}}' > package.json \
 && echo 'export {};' > src/index.ts \
 && echo '{"name":"sample","version":"1.0.0"}' > node_modules/sample/package.json \
 && echo 'module.exports = "original";' > node_modules/sample/index.js \
 && echo 'part' > node_modules/sample/lib/part.js \
 && echo 'baked' > node_modules/.cache/entry \
 && printf '#!/bin/sh\necho "$@"\n' > node_modules/.bin/remotion && chmod +x node_modules/.bin/remotion \
 && ln -s /bin/true node_modules/.remotion/headless-shell
# Neither may ever run.
ENTRYPOINT ["/bin/sh", "-c", "touch /workspace/entrypoint-ran"]
USER root

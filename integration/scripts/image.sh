#!/usr/bin/env bash
# Builds the images and saves each as an archive that `docker load` and `podman load` take.
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=integration/scripts/images.sh
. "$SCRIPTS/images.sh"

trap release_engine EXIT
choose_engine
build_runtime_image
build_git_image
build_daemon_image release
mkdir -p "$REPO/target/images"
for image in "$RUNTIME_IMAGE" "$GIT_IMAGE" "$DAEMON_IMAGE"; do
  "${ENGINE_CLI[@]}" save "$image" >"$REPO/target/images/${image%:*}.tar"
  say "saved target/images/${image%:*}.tar"
done

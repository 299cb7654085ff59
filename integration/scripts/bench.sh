#!/usr/bin/env bash
# Runs the benchmarks on each engine in ENGINES. Arguments choose groups of them.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/prepare.sh"
cd "$REPO"
read -ra engines <<<"${ENGINES:-docker podman}"

need_programs jq dockerd=docker.io git
need_packages nginx-light wrk squid nats-server
prepare release "${engines[@]}"
if [[ $# = 0 || " $* " =~ " "(clients|e2b)" " ]]; then install_clients; fi
if [[ $# = 0 || " $* " = *" e2b "* ]]; then
  build_e2b_image
  share_images "${engines[*]}" "$E2B_IMAGE"
fi
need_python_tool swerex-remote swe-rex aiohttp || say "SWE-ReX could not be installed, and is left out"

benchmarks=$(built_by bench --bench benchmarks)
for engine in "${engines[@]}"; do on_engine "$engine" "$benchmarks" "$@"; done

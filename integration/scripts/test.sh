#!/usr/bin/env bash
# Runs the black-box suite on each engine in ENGINES. Arguments go to the test program.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/prepare.sh"
cd "$REPO"
read -ra engines <<<"${ENGINES:-docker podman rootless}"

need_packages jq docker-compose git docker-registry skopeo openssl python3
[ -x "$STATE/tools/bin/weed" ] || conda_create "$STATE/tools" seaweedfs actionlint
prepare dev "${engines[@]}"

say "tsc and eslint on the template"
"${ENGINE_CLI[@]}" run --rm --network none --workdir /opt/remotion-template "$RUNTIME_IMAGE" \
  sh -c 'npm run --silent typecheck && npm run --silent lint'

suite=$(built_by test --test integration)
failed=()
for engine in "${engines[@]}"; do
  say "integration suite on $engine"
  on_engine "$engine" "$suite" --test-threads "${TEST_THREADS:-3}" "$@" || failed+=("$engine")
  [ $# -gt 0 ] || on_engine "$engine" "$suite" --ignored ::alone_ || failed+=("$engine")
done
[ ${#failed[@]} = 0 ] || die "the suite failed on: ${failed[*]}"

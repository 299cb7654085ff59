#!/usr/bin/env bash
# Runs the black-box suite on each engine in ENGINES. Arguments go to the test program.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/prepare.sh"
cd "$REPO"
read -ra engines <<<"${ENGINES:-docker podman rootless}"

need_packages jq docker-compose git docker-registry skopeo openssl python3
need_packages python3-venv prometheus systemd nats-server
need_tools
need_python_tool schemathesis schemathesis
prepare dev "${engines[@]}"

say "tsc and eslint on the template"
"${ENGINE_CLI[@]}" run --rm --network none --workdir /opt/remotion-template "$RUNTIME_IMAGE" \
  sh -c 'npm run --silent typecheck && npm run --silent lint'

say "the examples in rustdoc"
# One of them starts a sandbox. The engine's socket is a file, so this needs no namespace.
as_root env "DOCKER_HOST=$(socket_of "${engines[0]/rootless/podman}")" "SANDBOX_ROOT=$STATE/rustdoc" "SANDBOX_IMAGE=$SMALL_IMAGE" \
  cargo test --locked --doc

suite=$(built_by test --test integration)
failed=()
for engine in "${engines[@]}"; do
  say "integration suite on $engine"
  on_engine "$engine" "$suite" --test-threads "${TEST_THREADS:-3}" "$@" || failed+=("$engine")
  [ $# -gt 0 ] || on_engine "$engine" "$suite" --ignored ::alone_ || failed+=("$engine")
done
[ $# -gt 0 ] || on_engine "${engines[0]}" "$suite" --test-threads "${TEST_THREADS:-3}" --ignored ::once_ || failed+=(once)
[ ${#failed[@]} = 0 ] || die "the suite failed on: ${failed[*]}"

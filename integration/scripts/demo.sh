#!/usr/bin/env bash
# From nothing to video.mp4: starts a daemon and then uses only its HTTP API.
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=integration/scripts/images.sh
. "$SCRIPTS/images.sh"
cd "$REPO"

scratch=$(mktemp -d)
as_daemon=(env)
finish() {
  if [ -n "${daemon:-}" ]; then
    "${as_daemon[@]}" kill "$(cat "$scratch/pid")" 2>/dev/null || true
    wait "$daemon" || cat "$scratch/log" >&2
  fi
  "${as_daemon[@]}" rm -rf "$scratch"
  release_engine
}
trap finish EXIT

need_packages curl jq
choose_engine
build_runtime_image
cargo build --locked --release

# Beside a rootful engine, sandboxes write as uid 1000, and the daemon must be able to change their files.
socket=${ENGINE_SOCKET#unix://}
if [ "$(stat -Lc %u "$socket" 2>/dev/null || echo 0)" = 0 ] && { [ "$(id -u)" != 1000 ] || [ ! -w "$socket" ]; }; then
  as_daemon=(as_root env)
fi
token=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
echo "$token" >"$scratch/token"
say "starting the daemon"
# shellcheck disable=SC2016
"${as_daemon[@]}" "SANDBOX_API_TOKEN_FILE=$scratch/token" "DOCKER_HOST=$socket" "SANDBOX_ROOT=$scratch/root" \
  SANDBOX_BIND=127.0.0.1 PORT=0 sh -c 'echo $$ >"$1" && exec "$0"' \
  "${CARGO_TARGET_DIR:-target}/release/sandbox-executor" "$scratch/pid" 2>"$scratch/log" &
daemon=$!
until address=$(grep -soP 'listening address=\K\S+' "$scratch/log"); do
  [ -d "/proc/$daemon" ] || die "the daemon did not start"
  sleep 0.2
done

id=$(cat /proc/sys/kernel/random/uuid)
api() { curl -sS --fail-with-body -H @<(echo "Authorization: Bearer $token") -X "$1" "http://$address/api/v1/sandboxes$2" "${@:3}"; }
run() { api POST "/$id/exec" -d "$1" | jq -r '.output, .error // empty' | grep . | tail -n 5; }

say "creating a sandbox"
api POST "" -d "{\"workflowExecutionId\": \"$id\"}" | jq -r .containerName
say "writing a component"
jq -Rs '{contentBase64: @base64}' integration/demo.tsx | api PUT "/$id/files/content?path=src/root.tsx" -d @- >/dev/null
say "type-checking"
run '{"command": "npm", "args": ["run", "typecheck"]}'
say "rendering"
run '{"command": "npx", "args": ["remotion", "render", "Main", "out/video.mp4"]}'
api GET "/$id/files/raw?path=out/video.mp4" -o video.mp4
api POST "/$id/complete" >/dev/null
say "done: $REPO/video.mp4"

#!/usr/bin/env bash
# From nothing to video.mp4: starts a daemon and then uses only its HTTP API, through the client in the same program.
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

need_programs curl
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
  PORT=0 sh -c 'echo $$ >"$1" && exec "$0"' \
  "${CARGO_TARGET_DIR:-target}/release/sandbox-executor" "$scratch/pid" 2>"$scratch/log" &
daemon=$!
until address=$(grep -soP 'listening address=\K\S+' "$scratch/log"); do
  [ -d "/proc/$daemon" ] || die "the daemon did not start"
  sleep 0.2
done

export SANDBOX_URL=$address SANDBOX_API_TOKEN=$token
client=${CARGO_TARGET_DIR:-target}/release/sandbox-executor

say "creating a sandbox, and writing the scenes"
id=$("$client" create)
"$client" cp integration/demo "$id:src"
say "type-checking"
"$client" exec "$id" npm run typecheck
say "rendering"
"$client" exec "$id" npx remotion render Short out/video.mp4 | tail -n 3
"$client" cp "$id:out/video.mp4" video.mp4
"$client" rm "$id"
say "done: $REPO/video.mp4"

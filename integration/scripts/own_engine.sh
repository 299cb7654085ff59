#!/usr/bin/env bash
# own_engine.sh [ARGUMENTS...]: runs black-box tests on the engine that DOCKER_HOST names.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/prepare.sh"
cd "$REPO"
[ -n "${DOCKER_HOST:-}" ] || die "set DOCKER_HOST to an engine's socket, such as unix:///run/docker.sock"
socket=${DOCKER_HOST#unix://}
version=$(curl -fsS --max-time 120 --unix-socket "$socket" http://engine/version) || die "no engine answers at $DOCKER_HOST"
if [[ $version = *Podman* ]]; then engine=own-podman; else engine=own-docker; fi
mapfile -t ENGINE_CLI < <("$SCRIPTS/engines.sh" words "$engine")

build_small_image
suite=$(built_by test --test integration)
# The other groups need the private engines' network namespace, or more images and programs.
[ $# -gt 0 ] || set -- commands:: files::
check_groups "$suite" "$@"

# Beside a rootful engine, sandboxes write as uid 1000, and the daemon must be able to change their files.
as_daemon=(env)
[ "$(stat -Lc %u "$socket")" != 0 ] || as_daemon=(as_root env)
state=$(mktemp -d /var/tmp/sandbox-tests.XXXXXX)
trap '"${as_daemon[@]}" rm -rf --one-file-system "$state"' EXIT
chmod 755 "$state"
"${as_daemon[@]}" "TEST_ENGINE=$engine" "TEST_STATE=$state" "$suite" --test-threads "${TEST_THREADS:-4}" "$@"

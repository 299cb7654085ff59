#!/usr/bin/env bash
# Runs the black-box tests in a Debian 13 guest, on each set-up in SETUPS. Arguments choose tests in place of the usual ones.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/../scripts/prepare.sh"
[ "$(id -u)" = 0 ] || { as_root "$0" "$@"; exit; }
# shellcheck source=integration/guest/machine.sh
. "$REPO/integration/guest/machine.sh"
# shellcheck source=integration/guest/disk.sh
. "$REPO/integration/guest/disk.sh"
cd "$REPO"
GUEST_ENGINES=$REPO/integration/guest/engines.sh
read -ra setups <<<"${SETUPS:-docker podman rootless rootless-docker gvisor xfs ext4 units}"

# The guest has the checkout's files at the same path, because the suite names them by it.
send_programs() {
  tar -c --absolute-names "$REPO"/{integration,deploy,docs,README.md,target/debug/sandbox-executor} "$suite" |
    send_to_guest tar -x --absolute-names --no-same-owner
}

# start_engine ENGINE IMAGE...: the images that it lacks go in one archive, so that their base is loaded once.
start_engine() {
  local image missing=()
  in_guest "$GUEST_ENGINES" up "$1" || return
  for image in "${@:2}"; do
    [ "$(image_id podman "$image")" = "$(cat "$GUEST/image-$1-$image" 2>/dev/null)" ] || missing+=("$image")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "loading ${missing[*]} into the guest's $1"
  "${ENGINE_CLI[@]}" save --quiet --multi-image-archive "${missing[@]}" |
    send_to_guest "$GUEST_ENGINES" cli "$1" load --quiet >/dev/null || return
  for image in "${missing[@]}"; do
    # Rootless Podman copies an image at its first use, which takes longer here than a test waits.
    if [ "$1" = rootless ] && [ "$image" != "$DAEMON_IMAGE" ]; then
      in_guest "$GUEST_ENGINES" cli rootless run --rm --network none --userns keep-id:uid=1000,gid=1000 \
        --entrypoint true "$image" || return
    fi
    image_id podman "$image" >"$GUEST/image-$1-$image"
  done
}

test_units() {
  local units=$REPO/integration/guest/units.sh
  build_daemon_image dev
  start_engine podman "$SMALL_IMAGE"
  start_engine rootless "$SMALL_IMAGE" "$DAEMON_IMAGE"
  in_guest "$units" install || return
  stop_guest
  start_guest
  # A checkout under /tmp is gone after a reboot.
  send_programs
  in_guest "$units" check && in_guest "$units" remove
}

test_setup() {
  local engine=$1
  case $engine in
    units)
      test_units
      return
      ;;
    gvisor | xfs | ext4) engine=docker ;;
  esac
  start_engine "$engine" "$SMALL_IMAGE" "$GIT_IMAGE" || return
  in_guest "$REPO/integration/guest/suite.sh" "$suite" "$@"
}

need_packages jq
# A guest that was running is left so, which saves minutes on the next run.
if guest_is_running; then trap release_engine EXIT; else trap 'stop_guest; release_engine' EXIT; fi
[ -f "$STATE/podman/run/engine.pid" ] || STARTED_ENGINE=podman
"$SCRIPTS/engines.sh" up podman
build_small_image
build_git_image
suite=$(built_by test --test integration)
build_disk
start_guest
send_programs

failed=()
for setup in "${setups[@]}"; do
  say "$setup, after $SECONDS s"
  test_setup "$setup" "$@" || failed+=("$setup")
done
[ ${#failed[@]} = 0 ] || die "these failed: ${failed[*]}"
say "all passed, after $SECONDS s"

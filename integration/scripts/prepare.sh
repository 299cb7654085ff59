# shellcheck shell=bash
# Starts the private engines and gives each the images. The tests and the benchmarks begin with it.

# shellcheck source=integration/scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=integration/scripts/images.sh
. "$SCRIPTS/images.sh"
# shellcheck source=integration/scripts/clients.sh
. "$SCRIPTS/clients.sh"

ENGINE_CLI=("$SCRIPTS/engines.sh" cli podman)

image_id() { "$SCRIPTS/engines.sh" cli "$1" image inspect --format '{{.Id}}' "$2" 2>/dev/null | sed 's/^sha256://'; }

# share_image ENGINE IMAGE: copies an image from the engine that built it.
share_image() {
  [ "$1 $2" != "${WITHOUT_RUNTIME_IMAGE:-} $RUNTIME_IMAGE" ] || return 0
  [ "$(image_id podman "$2")" != "$(image_id "$1" "$2")" ] || return 0
  say "loading $2 into $1"
  "${ENGINE_CLI[@]}" save --quiet "$2" | "$SCRIPTS/engines.sh" cli "$1" load --quiet >/dev/null
  "$SCRIPTS/engines.sh" cli "$1" image prune --force >/dev/null
  # Rootless Podman copies an image the first time that it runs under a new mapping of users.
  if [ "$1" = rootless ] && [ "$2" != "$DAEMON_IMAGE" ]; then
    "$SCRIPTS/engines.sh" cli rootless run --rm --network none --userns keep-id:uid=1000,gid=1000 --entrypoint true "$2"
  fi
}

# share_images ENGINES IMAGE...
share_images() {
  local engine image pid loading=()
  for engine in $1; do
    for image in "${@:2}"; do share_image "$engine" "$image"; done &
    loading+=($!)
  done
  for pid in "${loading[@]}"; do wait "$pid"; done
}

# Packs the packages that replace the template's in some tests and benchmarks, unless they are packed already.
pack_other_remotion() {
  local source=$REPO/integration/other-remotion folder=$STATE/other-remotion
  if cmp -s "$source/package-lock.json" "$folder/packed.json"; then return; fi
  need_node
  as_root install -D --target-directory "$folder" "$source"/package*.json
  # `npm ci` would refuse the lock file, which lacks the optional packages of other systems.
  with_client_tools npm --prefix "$folder" install --loglevel error --no-audit --no-fund --ignore-scripts >/dev/null
  as_root tar -C "$folder" -cf "$folder/packages.tar" node_modules
  as_root rm -r "$folder/node_modules"
  as_root cp "$source/package-lock.json" "$folder/packed.json"
}

# What to do while the images are built, which is mostly waiting for downloads. A script may redefine it.
meanwhile() { :; }

# prepare dev|release ENGINE...: engines that were not running are stopped again at the end.
prepare() {
  local engine building
  STARTED=()
  for engine in podman "${@:2}"; do
    [ -f "$STATE/$engine/run/engine.pid" ] || STARTED+=("$engine")
  done
  trap 'wait; "$SCRIPTS/engines.sh" down "${STARTED[@]}"' EXIT
  "$SCRIPTS/engines.sh" up podman "${@:2}"
  {
    build_runtime_image
    build_small_image
    build_git_image
    share_images "${*:2}" "$RUNTIME_IMAGE" "$SMALL_IMAGE" "$GIT_IMAGE"
  } &
  building=$!
  meanwhile
  pack_other_remotion
  wait "$building"
  build_daemon_image "$1"
  share_images "${*:2}" "$DAEMON_IMAGE"
}

# on_engine ENGINE COMMAND...: as root, inside the engines' network namespace.
on_engine() { in_namespace env "TEST_ENGINE=$1" "TEST_STATE=$STATE" "${@:2}"; }

# Prints the path of the program that `cargo ARGUMENTS...` builds last.
built_by() {
  cargo "$@" --locked --no-run --message-format json-render-diagnostics | jq -r 'select(.profile.test and .executable) | .executable' | tail -n 1
}

# shellcheck shell=bash
# Functions that build the images with the command line in the array ENGINE_CLI.

STAND_IN_IMAGE=localhost/sandbox-executor-stand-in:node22
INPUTS_LABEL=sandbox-executor.inputs

# Sets ENGINE_CLI and ENGINE_SOCKET to the engine that is there, or to a private Podman.
choose_engine() {
  # shellcheck disable=SC2034
  if docker info >/dev/null 2>&1; then
    ENGINE_CLI=(docker)
    ENGINE_SOCKET=${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}')}
  elif ENGINE_SOCKET=$(podman info --format '{{.Host.RemoteSocket.Path}}' 2>/dev/null) &&
    curl -fs --max-time 10 --unix-socket "${ENGINE_SOCKET#unix://}" http://engine/_ping >/dev/null; then
    ENGINE_CLI=(podman)
  else
    say "no Docker or Podman socket answers: using a private Podman from Debian's packages"
    [ -f "$STATE/podman/run/engine.pid" ] || STARTED_ENGINE=podman
    "$SCRIPTS/engines.sh" up podman
    ENGINE_CLI=("$SCRIPTS/engines.sh" cli podman)
    ENGINE_SOCKET=$(socket_of podman)
  fi
}

# Stops the engine if `choose_engine` started it.
release_engine() { [ -z "${STARTED_ENGINE:-}" ] || "$SCRIPTS/engines.sh" down "$STARTED_ENGINE"; }

has_image() { "${ENGINE_CLI[@]}" image inspect "$1" >/dev/null 2>&1; }

# Debian with conda-forge's Node 22 and a `node` user, for machines that reach no image registry.
build_stand_in() {
  local tree
  say "no image registry is reachable: building a stand-in for node:22-bookworm-slim"
  need_packages mmdebstrap
  tree=$(as_root mktemp -d /var/tmp/stand-in.XXXXXX)
  as_root mmdebstrap --quiet --variant=apt --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$tree"
  as_root chmod 755 "$tree"
  conda_create "$tree/opt/node" --relocate-prefix /opt/node --always-copy nodejs=22
  as_root ln -s /opt/node/bin/{node,npm,npx} "$tree/usr/local/bin/"
  as_root chroot "$tree" useradd --uid 1000 --create-home node
  as_root tar -C "$tree" --exclude './dev/*' -c . |
    "${ENGINE_CLI[@]}" import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$STAND_IN_IMAGE" >/dev/null
  as_root rm -rf --one-file-system "$tree"
}

# Sets BASE_IMAGE, unless the caller has.
choose_base() {
  local official=docker.io/library/node:22-bookworm-slim
  if [ -n "${BASE_IMAGE:-}" ]; then return; fi
  if has_image "$official" || { ! has_image "$STAND_IN_IMAGE" && "${ENGINE_CLI[@]}" pull "$official" 2>/dev/null; }; then
    BASE_IMAGE=$official
  else
    has_image "$STAND_IN_IMAGE" || build_stand_in
    BASE_IMAGE=$STAND_IN_IMAGE
  fi
}

# build_image TAG CONTEXT DOCKERFILE ARGUMENTS...: builds, unless the image has these very inputs,
# and removes the context.
build_image() {
  local tag=$1 context=$2 file=$3 inputs built
  inputs=$({ echo "${@:3}" && cd "$context" && find . -type f -print0 | sort -z | xargs -0 sha256sum; } | sha256sum | cut -c1-32)
  built=$("${ENGINE_CLI[@]}" image inspect --format "{{index .Config.Labels \"$INPUTS_LABEL\"}}" "$tag" 2>/dev/null || true)
  if [ "$built" != "$inputs" ]; then
    say "building $tag"
    # The full name, because Podman would otherwise call it localhost/..., and so would an archive.
    "${ENGINE_CLI[@]}" build --network host --force-rm --label "$INPUTS_LABEL=$inputs" \
      --tag "docker.io/library/$tag" --file "$context/$file" "${@:4}" "$context" >&2
  fi
  rm -rf "$context"
}

# Prints a new build context that holds the named paths of the repository.
context_of() {
  local context
  context=$(mktemp -d)
  tar -C "$REPO" --exclude node_modules --exclude dist -c "$@" | tar -C "$context" -x
  echo "$context"
}

build_runtime_image() {
  local context
  choose_base
  context=$(context_of template runtime-image)
  [ -z "${NODE_EXTRA_CA_CERTS:-}" ] || install -m 644 "$NODE_EXTRA_CA_CERTS" "$context/runtime-image/extra-ca.crt"
  build_image "$RUNTIME_IMAGE" "$context" runtime-image/Dockerfile --build-arg "BASE_IMAGE=$BASE_IMAGE"
}

build_small_image() {
  choose_base
  build_image "$SMALL_IMAGE" "$(context_of integration/image)" integration/image/Dockerfile --build-arg "BASE_IMAGE=$BASE_IMAGE"
}

build_general_image() {
  choose_base
  build_image "$GENERAL_IMAGE" "$(context_of deploy/general.Dockerfile)" deploy/general.Dockerfile --build-arg "BASE_IMAGE=$BASE_IMAGE"
}

build_e2b_image() {
  local context
  choose_base
  context=$(context_of deploy/e2b)
  [ -z "${PIP_CERT:-}" ] || install -D -m 644 "$PIP_CERT" "$context/runtime-image/extra-ca.crt"
  build_image "$E2B_IMAGE" "$context" deploy/e2b/Dockerfile --build-arg "BASE_IMAGE=$BASE_IMAGE"
}

build_git_image() {
  choose_base
  build_image "$GIT_IMAGE" "$(context_of deploy/git.Dockerfile)" deploy/git.Dockerfile --build-arg "BASE_IMAGE=$BASE_IMAGE"
}

# build_daemon_image dev|release: compiles on this machine, where cargo's cache is.
build_daemon_image() {
  local context folder=${1/dev/debug}
  choose_base
  (cd "$REPO" && cargo rustc --locked --profile "$1" --bin sandbox-executor -- -C target-feature=+crt-static)
  context=$(context_of deploy/Dockerfile)
  cp "${CARGO_TARGET_DIR:-$REPO/target}/$folder/sandbox-executor" "$context/"
  build_image "$DAEMON_IMAGE" "$context" deploy/Dockerfile --build-arg "BUILDER_IMAGE=$BASE_IMAGE" \
    --build-arg PREBUILT=sandbox-executor --build-arg "VERSION=${VERSION:-}"
}

# shellcheck shell=bash disable=SC2034
# Names and functions that the other scripts share.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
SCRIPTS=$REPO/integration/scripts
# Private engines, their images and downloaded tools. Outside the checkout, because the rootless
# engine's user must reach it and socket paths must be short.
STATE=${SANDBOX_DEV_STATE:-/var/lib/sandbox-executor-dev}
# Engines with another state folder get another network namespace, so two sets can run side by side.
NETNS=$(basename "$STATE")
ROOTLESS_USER=sandbox-executor-dev
RUNTIME_IMAGE=reelbolt-sandbox-runtime:local
SMALL_IMAGE=sandbox-executor-small:local
GENERAL_IMAGE=sandbox-executor-general:local
GIT_IMAGE=reelbolt-sandbox-git:local
DAEMON_IMAGE=reelbolt-sandbox-executor:local

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo --preserve-env env "PATH=$PATH:/usr/sbin:/sbin" "$@"; fi
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  local package missing=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  command -v apt-get >/dev/null || die "install these, or their equivalents, first: ${missing[*]}"
  say "installing Debian packages: ${missing[*]}"
  # One unreachable third-party source fails the update but does not keep the install from working.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_create PREFIX ARGUMENTS...: installs conda-forge packages.
conda_create() {
  command -v micromamba >/dev/null || die "micromamba is needed for ${*:2}: see https://mamba.readthedocs.io"
  as_root micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}" >/dev/null
}

need_tools() { [ -x "$STATE/tools/bin/weed" ] || conda_create "$STATE/tools" seaweedfs actionlint; }

# need_python_tool PROGRAM PACKAGES...: installs them in a folder of the first one's name.
need_python_tool() {
  [ -x "$STATE/$2/bin/$1" ] || { as_root python3 -m venv "$STATE/$2" && as_root "$STATE/$2/bin/pip" install --quiet "${@:2}"; }
}

# Prints the socket of the private engine `docker`, `podman` or `rootless`.
socket_of() { echo "$STATE/$1/run/engine.sock"; }

in_namespace() { as_root nsenter "--net=/run/netns/$NETNS" "$@"; }

# wait_for WHAT COMMAND...: retries for a minute.
wait_for() {
  local _
  for _ in $(seq 300); do
    "${@:2}" >/dev/null 2>&1 && return 0
    sleep 0.2
  done
  die "gave up waiting for $1"
}

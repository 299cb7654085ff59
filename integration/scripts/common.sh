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
E2B_IMAGE=sandbox-executor-e2b:local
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

enabled_units() { find /etc/systemd -type l -path '*.wants/*' 2>/dev/null | sort; }

# Installs those of the named Debian packages that are missing. It removes no package, and has systemd start and enable no service.
need_packages() {
  local package enabled_before status=0 missing=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  command -v apt-get >/dev/null || die "install these, or their equivalents, first: ${missing[*]}"
  say "installing Debian packages: ${missing[*]}"
  # One unreachable third-party source fails the update but does not keep the install from working.
  as_root apt-get update -qq || true
  enabled_before=$(enabled_units || true)
  # With SYSTEMD_OFFLINE, systemctl ignores a package's request to start its service.
  as_root env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
    apt-get install -y -qq --no-install-recommends --no-remove "${missing[@]}" >/dev/null || status=$?
  comm -13 <(echo "$enabled_before") <(enabled_units) | as_root xargs --no-run-if-empty rm
  return "$status"
}

has_program() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

# need_programs PROGRAM[=PACKAGE]...: a program that is there is used, wherever it has come from.
need_programs() {
  local wanted missing=()
  for wanted in "$@"; do has_program "${wanted%=*}" || missing+=("${wanted#*=}"); done
  need_packages "${missing[@]}"
}

need_venv() { python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv; }

# conda_create PREFIX ARGUMENTS...: installs conda-forge packages.
conda_create() {
  has_program micromamba || die "install ${*:2} first, or micromamba to fetch it: see https://mamba.readthedocs.io"
  as_root micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}" >/dev/null
}

# need_tool PROGRAM PACKAGE: links a program that Debian lacks into tools/bin, from the PATH or else from conda-forge.
need_tool() {
  local program
  [ ! -x "$STATE/tools/bin/$1" ] || return 0
  if ! program=$(command -v "$1"); then
    conda_create "$STATE/$2" "$2"
    program=$STATE/$2/bin/$1
  fi
  as_root mkdir -p "$STATE/tools/bin"
  as_root ln -sf "$program" "$STATE/tools/bin/$1"
}

# need_python_tool PROGRAM PACKAGES...: installs them in a folder of the first one's name.
need_python_tool() {
  need_venv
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

# check_groups SUITE ARGUMENTS...: a group that was renamed must not drop out of a run unnoticed.
check_groups() {
  local argument tests
  tests=$("$1" --list)
  for argument in "${@:2}"; do
    [[ $argument != *:: || $tests = *"$argument"* ]] || die "the suite has no group $argument"
  done
}

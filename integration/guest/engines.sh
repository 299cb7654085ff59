#!/usr/bin/env bash
# In the guest, this stands in for integration/scripts/engines.sh. The engines are Debian's own, under systemd.
#
#   engines.sh up|down docker|podman|rootless|rootless-docker
#   engines.sh delegate ENGINE CONTROLLERS restarts a rootless engine with only those controllers
#   engines.sh cli ENGINE ARGUMENTS...     that engine's own command line
#   engines.sh words ENGINE                the words that start it, a line each
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/../scripts/common.sh"

USER_HOME=/home/$ROOTLESS_USER
USER_RUNTIME=/run/user/$(id -u "$ROOTLESS_USER")
USER_MANAGER=user@${USER_RUNTIME##*/}.service
DELEGATION=/etc/systemd/system/user@.service.d/delegate.conf
AS_USER=(setpriv --reuid "$ROOTLESS_USER" --regid "$ROOTLESS_USER" --init-groups
  env --ignore-environment --chdir "$USER_HOME" "PATH=/usr/local/bin:/usr/sbin:/usr/bin" "HOME=$USER_HOME"
  "USER=$ROOTLESS_USER" "XDG_RUNTIME_DIR=$USER_RUNTIME" "DBUS_SESSION_BUS_ADDRESS=unix:path=$USER_RUNTIME/bus")

# Sets CLI, SOCKET, SYSTEMCTL and UNITS for an engine. The first of the units is the one to start.
select_engine() {
  SYSTEMCTL=(systemctl)
  case $1 in
    docker)
      CLI=(docker)
      SOCKET=/run/docker.sock
      UNITS=(docker.service docker.socket containerd.service)
      ;;
    podman)
      CLI=(podman)
      SOCKET=/run/podman/podman.sock
      UNITS=(podman.socket podman.service)
      ;;
    rootless)
      CLI=("${AS_USER[@]}" podman)
      SOCKET=$USER_RUNTIME/podman/podman.sock
      SYSTEMCTL=("${AS_USER[@]}" systemctl --user)
      UNITS=(podman.socket podman.service)
      ;;
    rootless-docker)
      SOCKET=$USER_RUNTIME/docker.sock
      CLI=(docker --host "unix://$SOCKET")
      SYSTEMCTL=("${AS_USER[@]}" systemctl --user)
      UNITS=(docker.service)
      ;;
    *) die "unknown engine $1: use docker, podman, rootless or rootless-docker" ;;
  esac
}

# The steps of docs/engines.md for gVisor, and a second runtime for which they were not taken.
configure_docker() {
  echo '{"runtimes": {
    "runsc": {"path": "runsc", "runtimeArgs": ["--network=none", "--host-uds=all"]},
    "runsc-with-defaults": {"path": "runsc"}}}' >/etc/docker/daemon.json
}

# The empty assignment drops the controllers that systemd delegates by itself.
delegate() {
  mkdir -p "$(dirname "$DELEGATION")"
  printf '[Service]\nDelegate=\nDelegate=%s\n' "$1" >"$DELEGATION"
  systemctl daemon-reload
  systemctl stop "$USER_MANAGER"
}

# The steps of docs/engines.md for a rootless engine.
configure_user() {
  [ -f "$DELEGATION" ] || delegate 'cpu io memory pids'
  loginctl enable-linger "$ROOTLESS_USER"
  systemctl start "$USER_MANAGER"
}

# It gets containerd's image store, which is the default from Docker 29 on.
configure_rootless_docker() {
  [ ! -f "$USER_HOME/.config/systemd/user/docker.service" ] || return 0
  "${AS_USER[@]}" mkdir -p .config/docker
  echo '{"features": {"containerd-snapshotter": true}}' >"$USER_HOME/.config/docker/daemon.json"
  ln -sf /usr/share/docker.io/contrib/dockerd-rootless{,-setuptool}.sh /usr/bin/docker /usr/local/bin/
  modprobe nf_tables
  "${AS_USER[@]}" dockerd-rootless-setuptool.sh install --force >/dev/null
  "${SYSTEMCTL[@]}" --quiet disable docker.service
}

up() {
  # These are for the tests' servers and for the tests that fill a disk, as outside the guest.
  ip address replace 198.18.0.1/32 dev lo
  ip address replace 198.18.1.1/32 dev lo
  # QEMU drops all that takes this route, but without one a rootless engine's containers get no route at all.
  ip route replace default via 10.0.2.2
  local disk
  mkdir -p "$STATE/$1/run"
  for disk in "$STATE"/small-disk{,-saves,-creates,-filled}; do
    mkdir -p "$disk"
    mountpoint -q "$disk" || mount -t tmpfs -o size=256m,mode=755 small-disk "$disk"
  done
  printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >/etc/containers/registries.conf.d/tests.conf
  ln -sf "$SOCKET" "$(socket_of "$1")"
  case $1 in
    docker) configure_docker ;;
    rootless) configure_user ;;
    rootless-docker) configure_user && configure_rootless_docker ;;
  esac
  "${SYSTEMCTL[@]}" start "${UNITS[0]}"
}

select_engine "${2:-}"
case $1 in
  up) up "$2" ;;
  delegate) delegate "$3" && up "$2" ;;
  down) "${SYSTEMCTL[@]}" stop "${UNITS[@]}" ;;
  cli) exec "${CLI[@]}" "${@:3}" ;;
  words) printf '%s\n' "${CLI[@]}" ;;
  *) die "usage: engines.sh up|down|words ENGINE | delegate ENGINE CONTROLLERS | cli ENGINE ARGUMENTS..." ;;
esac

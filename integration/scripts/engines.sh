#!/usr/bin/env bash
# Runs private engines in a network namespace of their own, so that the machine's firewall and
# containers stay untouched and nothing in them can reach the outside.
#
#   engines.sh up|down docker|podman|rootless...
#   engines.sh cli ENGINE ARGUMENTS...     that engine's own command line
#   engines.sh words ENGINE                the words that start it, a line each
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/common.sh"
[ "$(id -u)" = 0 ] || [[ ${2:-} = own-* ]] || { as_root "$0" "$@"; exit; }

answers() { curl -fsS --max-time 5 --unix-socket "$(socket_of "$1")" http://engine/_ping >/dev/null 2>&1; }

# Sets CLI to the command line of an engine.
select_cli() {
  local home=$STATE/$1
  local podman=(env "CONTAINERS_CONF=$home/containers.conf" "CONTAINERS_STORAGE_CONF=$home/storage.conf"
    "CONTAINERS_REGISTRIES_CONF=$home/registries.conf")
  case $1 in
    docker) CLI=("$(PATH=/usr/bin:$PATH command -v docker || echo docker)" --host "unix://$(socket_of docker)") ;;
    podman) CLI=("${podman[@]}" podman) ;;
    own-docker) CLI=(docker --host "$DOCKER_HOST") ;;
    own-podman) CLI=(podman --url "$DOCKER_HOST") ;;
    rootless)
      CLI=(setpriv --reuid "$ROOTLESS_USER" --regid "$ROOTLESS_USER" --init-groups
        env --ignore-environment --chdir "$home" "PATH=/usr/sbin:/usr/bin:/sbin:/bin" "HOME=$home"
        "XDG_RUNTIME_DIR=/run/$ROOTLESS_USER" "${podman[@]}" podman)
      ;;
    *) die "unknown engine $1: use docker, podman or rootless" ;;
  esac
}

configure_podman() {
  local home=$1
  # runc, because crun refuses hybrid cgroups. The default ulimits may be above the hard ones.
  cat >"$home/containers.conf" <<CONF
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=32768:32768"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "$home/run/libpod"
lock_type = "file"
[network]
network_backend = "netavark"
network_config_dir = "$home/networks"
CONF
  printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >"$home/registries.conf"
  cat >"$home/storage.conf" <<CONF
[storage]
driver = "overlay"
graphroot = "$home/data"
rootless_storage_path = "$home/data"
runroot = "$home/run/storage"
CONF
}

# Run-time state of an earlier boot makes Podman refuse to start.
forget_earlier_boot() {
  local home=$1
  [ "$(cat /proc/sys/kernel/random/boot_id)" = "$(cat "$home/boot" 2>/dev/null)" ] || rm -rf "$home/run"
  mkdir -p "$home/run"
  cat /proc/sys/kernel/random/boot_id >"$home/boot"
}

# Debian's netavark lets its bridge's hardware address change, which cuts containers off (see docs/egress.md).
# It takes a bridge that exists as it is, and keeps one that has a port.
pin_bridge() {
  if in_namespace ip link show podman0-port >/dev/null 2>&1; then return; fi
  in_namespace ip link delete podman0 2>/dev/null || true
  in_namespace ip -batch - <<BATCH
link add podman0 address 02:00:0a:58:00:01 up type bridge
address add 10.88.0.1/16 dev podman0
link add podman0-port master podman0 type veth
BATCH
}

up() {
  local engine=$1 home=$STATE/$1 serve
  if answers "$engine"; then return; fi
  need_programs curl ip=iproute2 iptables runc
  if ! in_namespace true 2>/dev/null; then
    ip netns delete "$NETNS" 2>/dev/null || true
    ip netns add "$NETNS"
    in_namespace ip link set lo up
  fi
  # Where the tests' servers stand in for the outside. The range is reserved for such tests.
  in_namespace ip address replace 198.18.0.1/32 dev lo
  in_namespace ip address replace 198.18.1.1/32 dev lo
  # Disks that tests can fill, one for each. A rootless engine sees no mount that comes after its start.
  local disk
  for disk in "$STATE"/small-disk{,-saves,-creates,-filled,-history}; do
    mkdir -p "$disk"
    mountpoint -q "$disk" || mount -t tmpfs -o size=256m,mode=755 small-disk "$disk"
  done
  forget_earlier_boot "$home"
  rm -f "$(socket_of "$engine")" "$home/run/dockerd.pid" "$home/run/exec/containerd/containerd.pid"
  select_cli "$engine"
  if [ "$engine" = docker ]; then
    need_programs dockerd=docker.io
    echo '{}' >"$home/daemon.json"
    serve=(dockerd --config-file "$home/daemon.json" --data-root "$home/data" --exec-root "$home/run/exec"
      --pidfile "$home/run/dockerd.pid" --host "unix://$(socket_of docker)" --shutdown-timeout 2
      --containerd-namespace "$NETNS" --containerd-plugins-namespace "$NETNS-plugins")
  else
    need_packages podman catatonit netavark aardvark-dns uidmap slirp4netns acl
    configure_podman "$home"
    serve=("${CLI[@]}" system service --time=0 "unix://$(socket_of "$engine")")
  fi
  [ "$engine" != podman ] || pin_bridge
  if [ "$engine" = rootless ]; then
    id "$ROOTLESS_USER" >/dev/null 2>&1 || useradd --no-create-home --home-dir "$home" --shell /usr/sbin/nologin "$ROOTLESS_USER"
    chown "$ROOTLESS_USER:" "$home" "$home/run"
    # Without this folder, its networks mount over all of /var/lib, and so over their own state.
    mkdir -p /var/lib/cni
    install -d -m 700 -o "$ROOTLESS_USER" "/run/$ROOTLESS_USER"
    # Its networks need this device. udev opens it to all users; without udev, this one alone gets it.
    [ "$(stat -c %a /dev/net/tun)" != 600 ] || setfacl --modify "user:$ROOTLESS_USER:rw" /dev/net/tun
  fi
  say "starting a private $engine engine in $home"
  # Podman leaves a file named `oom` where it was started.
  setsid env --chdir "$home" nsenter "--net=/run/netns/$NETNS" "${serve[@]}" </dev/null >"$home/engine.log" 2>&1 &
  echo $! >"$home/run/engine.pid"
  wait_for "$engine (see $home/engine.log)" answers "$engine"
}

silent() { ! answers "$1"; }
gone() { ! grep -qsF "$2" "/proc/$1/cmdline"; }

down() {
  local file=$STATE/$1/run/engine.pid pid
  [ -f "$file" ] || return 0
  pid=$(cat "$file")
  # The id may be stale, so it counts only while its process names this engine's socket.
  if ! gone "$pid" "$(socket_of "$1")"; then
    # Rootless Podman serves from a child in that process's group, and at its first start passes no signal on.
    if [ "$1" = rootless ]; then kill -- "-$pid"; else kill "$pid"; fi
    wait_for "$1 to stop" gone "$pid" "$(socket_of "$1")"
    wait_for "$1 to fall silent" silent "$1"
  fi
  rm -f "$file"
}

case ${1:-} in
  up | down) for engine in "${@:2}"; do "$1" "$engine"; done ;;
  cli)
    select_cli "$2"
    exec "${CLI[@]}" "${@:3}"
    ;;
  words)
    select_cli "$2"
    printf '%s\n' "${CLI[@]}"
    ;;
  *) die "usage: engines.sh up|down ENGINE... | cli ENGINE ARGUMENTS... | words ENGINE" ;;
esac

#!/usr/bin/env bash
# In the guest: installs deploy/'s systemd unit and Quadlet as docs/operating.md says, and leaves a keyed
# run alive under each. After a reboot, it looks for their work.
#
#   units.sh install|check|remove
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/../scripts/common.sh"

ENGINES=$REPO/integration/guest/engines.sh
TOKEN=token-of-the-units
UNIT_PORT=8081
QUADLET_PORT=8080
QUADLETS=/home/$ROOTLESS_USER/.config/containers/systemd
PRIVATE_IMAGE=127.0.0.1:5000/private:1

user_systemctl() { systemctl --user --machine "$ROOTLESS_USER@" "$@"; }

# client PORT ARGUMENTS...
client() { SANDBOX_URL=http://127.0.0.1:$1 SANDBOX_API_TOKEN=$TOKEN sandbox-executor "${@:2}"; }

install_unit() {
  "$ENGINES" cli podman tag "$SMALL_IMAGE" "docker.io/library/$RUNTIME_IMAGE"
  systemctl enable --now podman.socket
  install "$REPO/target/debug/sandbox-executor" /usr/local/bin/
  mkdir -p /etc/sandbox-executor
  echo "$TOKEN" >/etc/sandbox-executor/token
  printf '%s\n' "PORT=$UNIT_PORT" SANDBOX_CONTAINER_CLI=podman "SANDBOX_IMAGE_ALLOW=$PRIVATE_IMAGE" >/etc/sandbox-executor/settings
  install -m 644 "$REPO/deploy/sandbox-executor.service" /etc/systemd/system/
  systemctl enable --now sandbox-executor
}

install_quadlet() {
  "$ENGINES" cli rootless tag "$SMALL_IMAGE" "docker.io/library/$RUNTIME_IMAGE"
  printf %s "$TOKEN" | "$ENGINES" cli rootless secret create --replace sandbox-api-token - >/dev/null
  runuser -u "$ROOTLESS_USER" -- mkdir -p "$QUADLETS"
  install -m 644 "$REPO/deploy/sandbox-executor.container" "$QUADLETS/"
  user_systemctl daemon-reload
  user_systemctl start sandbox-executor
}

# The first create is the control: without root's login, the registry refuses the pull.
check_registry_login() (
  cd "$(mktemp -d)"
  perl -e 'print "user:", crypt("sesame", q($2b$04$) . "." x 22)' >logins
  echo '{version: 0.1, storage: {filesystem: {rootdirectory: data}}, http: {addr: "127.0.0.1:5000"},
    auth: {htpasswd: {realm: test, path: logins}}}' >registry.yml
  docker-registry serve registry.yml >/dev/null 2>&1 &
  trap 'kill $!; rm -f /root/.docker/config.json' EXIT
  wait_for "the registry" curl -s 127.0.0.1:5000
  tar -czf image.tgz /etc/passwd 2>/dev/null
  skopeo --insecure-policy copy --quiet --dest-creds user:sesame tarball:image.tgz "docker://$PRIVATE_IMAGE"
  "$ENGINES" cli podman rmi --force "$PRIVATE_IMAGE" >/dev/null
  if client "$UNIT_PORT" create --image "$PRIVATE_IMAGE" 2>/dev/null; then die "the image was pulled with no login"; fi
  docker login --username user --password-stdin 127.0.0.1:5000 <<<sesame >/dev/null 2>&1
  client "$UNIT_PORT" rm "$(client "$UNIT_PORT" create --image "$PRIVATE_IMAGE")"
)

leave_work() {
  local run
  run=$(client "$1" create --key reboot)
  client "$1" cp "$STATE/boot-with-work" "$run:boot"
  client "$1" exec "$run" npm run build >/dev/null
}

find_work() {
  local run earlier_boot _
  for _ in $(seq 120); do
    curl -fs "127.0.0.1:$1/ready" >/dev/null && break
    sleep 5
  done
  run=$(client "$1" create --key reboot)
  client "$1" cp "$run:boot" /tmp/boot
  earlier_boot=$(cat /tmp/boot)
  [ "$earlier_boot" = "$(cat "$STATE/boot-with-work")" ] || die "the work under port $1 was lost"
  [ "$earlier_boot" != "$(cat /proc/sys/kernel/random/boot_id)" ] || die "the guest has not rebooted"
}

case $1 in
  install)
    "$ENGINES" up podman
    "$ENGINES" up rootless
    install_unit
    install_quadlet
    check_registry_login
    cat /proc/sys/kernel/random/boot_id >"$STATE/boot-with-work"
    leave_work "$UNIT_PORT"
    leave_work "$QUADLET_PORT"
    ;;
  check)
    find_work "$UNIT_PORT"
    find_work "$QUADLET_PORT"
    ;;
  remove)
    systemctl disable --now sandbox-executor
    user_systemctl stop sandbox-executor
    rm -rf "$QUADLETS" /var/lib/reelbolt "/home/$ROOTLESS_USER/.local/state/reelbolt"
    user_systemctl daemon-reload
    ;;
esac

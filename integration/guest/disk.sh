# shellcheck shell=bash
# Builds the guest's disk: Debian 13 with its own Docker, Podman and gVisor, as they are packaged.

GUEST_PACKAGES=(
  systemd systemd-sysv dbus dbus-user-session libpam-systemd udev kmod linux-image-cloud-amd64 openssh-server apparmor
  docker.io docker-cli podman crun runsc netavark aardvark-dns passt uidmap catatonit rootlesskit slirp4netns
  nftables iptables iproute2 xfsprogs e2fsprogs
  curl docker-registry git jq openssl procps python3 skopeo
)

# configure_tree FOLDER: what an installer would do.
configure_tree() {
  local tree=$1
  echo '/dev/vda / ext4 defaults 0 0' >"$tree/etc/fstab"
  echo guest >"$tree/etc/hostname"
  echo '127.0.0.1 localhost guest' >"$tree/etc/hosts"
  printf '[Match]\nName=en*\n[Network]\nDHCP=ipv4\n' >"$tree/etc/systemd/network/wired.network"
  # The guest's network leads nowhere, but the rootless engines' networks need a name server to be named.
  rm -f "$tree/etc/resolv.conf"
  echo 'nameserver 127.0.0.1' >"$tree/etc/resolv.conf"
  install -D -m 600 "$GUEST/key.pub" "$tree/root/.ssh/authorized_keys"
  # Its uid differs from the sandboxes' on purpose.
  chroot "$tree" useradd --uid 1500 --create-home --shell /bin/bash "$ROOTLESS_USER"
  chroot "$tree" systemctl --quiet enable systemd-networkd
  # Each set-up starts the engine that it needs. The rest would only slow the guest down.
  chroot "$tree" systemctl --quiet disable docker.service containerd.service docker-registry.service \
    podman.service podman-auto-update.service podman-auto-update.timer podman-restart.service
  chroot "$tree" systemctl --quiet mask systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer \
    e2scrub_reap.service
}

# Keeps a disk that was built from this very file.
build_disk() {
  local tree=$GUEST/tree
  local inputs
  inputs=$(sha256sum <"${BASH_SOURCE[0]}")
  [ "$inputs" != "$(cat "$GUEST/inputs" 2>/dev/null)" ] || return 0
  say "building a Debian 13 guest in $GUEST"
  need_packages mmdebstrap openssh-client e2fsprogs
  stop_guest
  rm -rf --one-file-system "$GUEST"
  mkdir -p "$GUEST"
  ssh-keygen -q -t ed25519 -N '' -C guest -f "$GUEST/key"
  mmdebstrap --quiet --variant=apt --include "${GUEST_PACKAGES[*]}" --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' trixie "$tree"
  configure_tree "$tree"
  cp "$tree"/boot/vmlinuz-* "$GUEST/kernel"
  cp "$tree"/boot/initrd.img-* "$GUEST/initrd"
  mkfs.ext4 -q -d "$tree" "$GUEST/disk" 20G
  truncate -s 4G "$GUEST/exchange"
  rm -rf --one-file-system "$tree"
  echo "$inputs" >"$GUEST/inputs"
}

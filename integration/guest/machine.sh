# shellcheck shell=bash
# Starts and stops the guest under QEMU, and runs commands in it. Its network leads nowhere.

GUEST=$STATE/guest
QEMU=$STATE/qemu
GUEST_PORT=${GUEST_PORT:-22213}

# in_guest COMMAND...: as root.
in_guest() {
  ssh -F /dev/null -i "$GUEST/key" -p "$GUEST_PORT" -o BatchMode=yes -o ConnectTimeout=30 -o LogLevel=ERROR \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
    -o ControlMaster=auto -o ControlPersist=600 -o "ControlPath=$GUEST/ssh" root@127.0.0.1 "${*@Q}"
}

# The id may be stale, so it counts only while its process names this guest's disk.
guest_is_running() { grep -qsF "$GUEST/disk" "/proc/$(cat "$GUEST/qemu.pid" 2>/dev/null)/cmdline"; }

wait_for_guest() {
  local _
  for _ in $(seq 60); do
    in_guest true 2>/dev/null && return 0
    guest_is_running || break
    sleep 5
  done
  die "the guest did not come up: see $GUEST/console.log"
}

# Debian 13's own QEMU, with its libraries. Under Debian 12's, a guest with two cores now and then panics while its
# kernel patches its own code.
need_qemu() {
  [ ! -d "$QEMU" ] || return 0
  need_packages mmdebstrap
  rm -rf --one-file-system "$QEMU.new"
  mmdebstrap --quiet --variant=extract --include qemu-system-x86 trixie "$QEMU.new"
  mv "$QEMU.new" "$QEMU"
}

# The processor is emulated, so that this runs in any virtual machine. Newer instructions are slow to emulate.
start_guest() {
  local libraries=$QEMU/usr/lib/x86_64-linux-gnu
  if guest_is_running; then return; fi
  need_qemu
  say "booting the guest"
  QEMU_MODULE_DIR=$libraries/qemu "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    "$QEMU/usr/bin/qemu-system-x86_64" \
    -L "$QEMU/usr/share/qemu" -L "$QEMU/usr/share/seabios" -vga none -global virtio-net-pci.romfile= \
    -accel tcg,thread=multi -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt -smp 2 -m 5G \
    -kernel "$GUEST/kernel" -initrd "$GUEST/initrd" -append 'root=/dev/vda rw console=ttyS0 mitigations=off quiet' \
    -drive "file=$GUEST/disk,format=raw,if=virtio,cache=unsafe" \
    -drive "file=$GUEST/exchange,format=raw,if=virtio,readonly=on,file.locking=off" \
    -device virtio-rng-pci -nic "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:$GUEST_PORT-:22" \
    -display none -serial "file:$GUEST/console.log" -daemonize -pidfile "$GUEST/qemu.pid"
  wait_for_guest
}

stop_guest() {
  local _
  guest_is_running || return 0
  in_guest systemctl poweroff || true
  for _ in $(seq 180); do
    guest_is_running || return 0
    sleep 1
  done
  kill "$(cat "$GUEST/qemu.pid")"
}

# send_to_guest COMMAND...: runs the command in the guest, on this function's input. The input goes
# by way of a disk, because the emulated network and its encryption are slow.
send_to_guest() {
  local size
  cat >"$GUEST/input"
  size=$(stat -c %s "$GUEST/input")
  dd "if=$GUEST/input" "of=$GUEST/exchange" bs=1M conv=notrunc status=none
  rm "$GUEST/input"
  in_guest sh -c "blockdev --flushbufs /dev/vdb && head -c $size /dev/vdb | \"\$@\"" - "$@"
}

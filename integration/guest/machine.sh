# shellcheck shell=bash
# Starts and stops the guest under QEMU, and runs commands in it. Its network leads nowhere.

# shellcheck source=integration/scripts/qemu.sh
. "$SCRIPTS/qemu.sh"

GUEST=$STATE/guest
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

# The processor is emulated, so that this runs in any virtual machine. Newer instructions are slow to emulate.
start_guest() {
  if guest_is_running; then return; fi
  qemu_command x86_64
  say "booting the guest"
  "${QEMU_COMMAND[@]}" -vga none -global virtio-net-pci.romfile= \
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

# shellcheck shell=bash
# Runs Debian 13's QEMU, which is unpacked into the state folder with its libraries.
#
# Under Debian 12's, a guest with two cores now and then panics while its kernel patches its own code. Nor can that one be
# installed on a machine that has a part of QEMU from the backports.

QEMU=$STATE/qemu-system

need_qemu() {
  [ ! -d "$QEMU" ] || return 0
  need_packages mmdebstrap
  as_root rm -rf --one-file-system "$QEMU.new"
  as_root mmdebstrap --quiet --variant=extract --include qemu-system-x86,qemu-system-arm trixie "$QEMU.new"
  as_root mv "$QEMU.new" "$QEMU"
}

# qemu_command x86_64|aarch64: sets the array QEMU_COMMAND to what starts that emulator.
qemu_command() {
  local libraries
  libraries=$QEMU/usr/lib/$(uname -m)-linux-gnu
  need_qemu
  # shellcheck disable=SC2034
  QEMU_COMMAND=(env "QEMU_MODULE_DIR=$libraries/qemu" "$libraries"/ld-linux-*.so.* --library-path "$libraries"
    "$QEMU/usr/bin/qemu-system-$1" -L "$QEMU/usr/share/qemu" -L "$QEMU/usr/share/seabios")
}

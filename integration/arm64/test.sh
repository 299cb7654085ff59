#!/usr/bin/env bash
# Cross-compiles the daemon and its helper for arm64, and runs the helper's tests on an emulated arm64 Linux.
# qemu-user would not do: it refuses seccomp filters, and a runner does not start without its filter.
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/../scripts/common.sh"
# shellcheck source=integration/scripts/qemu.sh
. "$SCRIPTS/qemu.sh"
cd "$REPO"

TARGET=aarch64-unknown-linux-gnu
LINKER=aarch64-linux-gnu-gcc
ARM=$STATE/arm64
BUILT=$REPO/target/arm64

# The machine's own Rust may lack the standard library for arm64, and conda-forge has a pair that fits.
need_toolchain() {
  need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross mmdebstrap cpio jq
  [ -x "$ARM/rust/bin/cargo" ] || conda_create "$ARM/rust" --no-deps rust=1.94.0 "rust-std-$TARGET=1.94.0" \
    "rust-std-$(uname -m)-unknown-linux-gnu=1.94.0"
  PATH=$ARM/rust/bin:$PATH
}

# Debian's kernel, and a root folder in memory with a shell and the usual tools.
need_system() {
  local tree=$ARM/tree
  [ ! -f "$ARM/root.cpio" ] || return 0
  as_root rm -rf --one-file-system "$tree"
  as_root mmdebstrap --quiet --variant=extract --architectures arm64 --skip check/qemu \
    --include dash,coreutils,util-linux,mount,libgcc-s1,linux-image-cloud-arm64 bookworm "$tree"
  as_root install -m 644 "$tree"/boot/vmlinuz-* "$ARM/kernel"
  as_root rm -rf --one-file-system "$tree"/{boot,lib/modules,usr/lib/modules,usr/share,var}
  as_root sh -c "cd '$tree' && find . | cpio --quiet -o -H newc >../root.new && mv ../root.new ../root.cpio"
  as_root rm -rf --one-file-system "$tree"
}

build_programs() {
  local out_dir
  out_dir=$(CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$LINKER cargo build --locked --quiet --target "$TARGET" \
    --target-dir "$BUILT" --message-format json-render-diagnostics |
    jq -r 'select(.out_dir and (.package_id | startswith("path+"))) | .out_dir')
  mkdir -p "$BUILT/tests"
  cp "$out_dir/helper" "$BUILT/$TARGET/debug/sandbox-executor" "$BUILT/tests/"
  OUT_DIR=/tests rustc --test --edition 2024 --target "$TARGET" -C "linker=$LINKER" -o "$BUILT/tests/suite" \
    integration/helper/main.rs
}

# The kernel unpacks both archives, and stops when its first process ends.
run_tests() {
  local script='mkdir -p /proc /tmp; mount -t proc proc /proc; mount -t devtmpfs dev /dev; export PATH=/usr/bin:/bin
    mkdir /dev/pts; mount -t devpts pts /dev/pts
    uname -m; /tests/sandbox-executor --version && /tests/suite --color never'
  printf '#!/bin/sh\n%s\n' "$script" >"$BUILT/tests/init"
  chmod +x "$BUILT/tests/init"
  (cd "$BUILT" && find tests | cpio --quiet -o -H newc) | cat "$ARM/root.cpio" - >"$BUILT/root.cpio"
  qemu_command aarch64
  timeout 600 "${QEMU_COMMAND[@]}" -machine virt -cpu cortex-a72 -m 2G -nic none -display none -no-reboot \
    -kernel "$ARM/kernel" -initrd "$BUILT/root.cpio" -append 'rdinit=/tests/init panic=-1 loglevel=0' \
    -serial "file:$BUILT/console.log"
  cat "$BUILT/console.log"
  grep -q '^test result: ok\. [1-9]' "$BUILT/console.log" || die "the helper's tests failed on arm64"
}

say "the daemon and its helper on arm64"
need_toolchain
need_system
build_programs
run_tests

#!/usr/bin/env bash
# In the guest: suite.sh SUITE SET-UP [ARGUMENTS...] runs the black-box tests on one set-up.
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/../scripts/common.sh"
suite=$1
setup=$2
export TEST_IN_GUEST=1 TEST_STATE=$STATE TEST_ENGINE=$setup

# The emulated processor needs half a minute for the simplest test, and over an hour for all of them on one set-up.
# So each set-up runs the tests whose outcome depends most on the engine and the kernel.
chosen=(::each_kernel:: clients::rust::)

run() {
  check_groups "$suite" "$@"
  "$suite" --include-ignored --test-threads "${TEST_THREADS:-2}" "$@"
}

# mount_with_quotas xfs|ext4: the tests' daemons get their roots on it.
mount_with_quotas() {
  local disk=$STATE/$1.img
  export TEST_FOLDER=$1
  if mountpoint -q "$STATE/$1"; then return; fi
  rm -f "$disk"
  truncate -s 4G "$disk"
  if [ "$1" = xfs ]; then mkfs.xfs -q "$disk"; else mkfs.ext4 -q -O quota,project "$disk"; fi
  mount --mkdir -o loop,prjquota "$disk" "$STATE/$1"
}

case $setup in
  rootless) tests_that_run_alone=operations::doctor::guest:: ;;
  # This engine has containerd's image store.
  rootless-docker) chosen+=(::image_store::) ;;
  gvisor)
    export TEST_ENGINE=docker TEST_RUNTIME=runsc
    # The others look for an overlay, or for a sandbox's processes and control groups, which gVisor hides.
    chosen=(guest::gvisor:: network::{checkout,egress}::each_kernel:: {storage::disk,files::routes}::each_kernel:: clients::rust::)
    ;;
  xfs | ext4)
    export TEST_ENGINE=docker
    chosen=(guest::quota:: storage::disk::each_kernel::)
    mount_with_quotas "$setup"
    ;;
esac
"$REPO/integration/guest/engines.sh" up "$TEST_ENGINE"
if [ $# -gt 2 ]; then
  run "${@:3}"
  exit
fi
status=0
run "${chosen[@]}" || status=1
[ -z "${tests_that_run_alone:-}" ] || run "$tests_that_run_alone" || status=1
exit "$status"

#!/usr/bin/env bash
# Runs each target for SECONDS_EACH, from a few seeds. It needs `cargo install cargo-fuzz`, and no nightly.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .fuzz/corpus/{archive,policy}
echo -n 'a.b.test,*.test,[::1]:22,0x7f.1,*.b.test:443' >.fuzz/corpus/policy/seed
for format in gnu pax; do
  tar --format "$format" --blocking-factor 1 --transform "s/id.rs/$(seq -s- 40)/" --no-recursion \
    -cf ".fuzz/corpus/archive/$format" src/model src/model/{id,mod}.rs
done
tar -cz rustfmt.toml >.fuzz/corpus/archive/gzip
for target in ${TARGETS:-frames paths policy archive}; do
  cargo fuzz run --fuzz-dir .fuzz --sanitizer none "$target" -- "-max_total_time=${SECONDS_EACH:-600}" -max_len=8192
done

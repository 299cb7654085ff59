#!/usr/bin/env bash
# Formatting and lints. The template's own run with the integration suite, inside its image.
set -euo pipefail
# shellcheck source=integration/scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=integration/scripts/clients.sh
. "$SCRIPTS/clients.sh"
cd "$REPO"

need_programs shellcheck
need_tool actionlint actionlint
cargo fmt --check
rustfmt --check --edition 2024 src/helper/main.rs
cargo clippy --locked --all-targets -- -D warnings
# Cargo.toml keeps the black-box suite out of `cargo test`, and so out of --all-targets.
cargo clippy --locked --test integration -- -D warnings
shellcheck --external-sources .ci/run clients/*.sh deploy/e2b/bin/* integration/{arm64,guest,scripts}/*.sh .fuzz/run.sh runtime-image/*.sh src/checkout/*.sh
need_python_tool mypy ruff mypy
"$STATE/ruff/bin/ruff" check --no-cache .
"$STATE/ruff/bin/mypy" --strict --ignore-missing-imports --cache-dir=/dev/null runtime-image/fonts/install.py deploy/e2b/interpreter
"$STATE/tools/bin/actionlint" .github/workflows/*.yml
lint_clients

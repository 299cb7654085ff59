#!/usr/bin/env bash
# test.sh usual|all: lints, unit tests and the black-box suite, on each engine in ENGINES.
# test.sh only ARGUMENTS...: the tests of the suite that the arguments choose.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/prepare.sh"
cd "$REPO"
extent=$1
read -ra engines <<<"${ENGINES:-docker podman rootless}"

# To keep `usual` short, Docker runs every test that is not ignored, and each Podman the groups in which it differs most.
each_podman="::each_engine:: containers::isolation:: containers::node_modules::each_kernel::"
declare -A usual=(
  [docker]=""
  [podman]="$each_podman containers::processes:: containers::pool:: containers::images:: commands::input:: \
    operations::compose:: remotion::fonts::"
  [rootless]="$each_podman files::routes:: files::paths::"
)
# The contract through a gateway. A full fleet queues, and a host adopts nothing.
through_gateway=(commands:: files:: api::routes:: api::lifecycle:: api::options:: containers::node_modules::
  containers::processes:: containers::forks:: containers::ports:: network::secrets:: clients::rust:: clients::shell::
  clients::console:: clients::e2b:: remotion::render:: remotion::studio:: --include-ignored --skip ::single_daemon:: --skip ::alone::)

meanwhile() {
  if [ "$extent" != only ]; then
    install_clients
    "$SCRIPTS/lint.sh"
    check_generated_clients
    cargo test --locked --tests
  fi
  [ "$extent" != all ] || "$REPO/integration/arm64/test.sh"
  suite=$(built_by test --test integration)
  need_python_tool schemathesis schemathesis
}

failed=()
# run WHAT ENGINE ARGUMENTS...
run() {
  say "$1 on $2, after $SECONDS s"
  check_groups "$suite" "${@:3}"
  on_engine "$2" "$suite" --test-threads "${TEST_THREADS:-4}" "${@:3}" || failed+=("$1 on $2;")
}

need_programs jq git skopeo openssl promtool=prometheus systemd-analyze=systemd
need_packages docker-compose docker-registry nats-server
need_tool weed seaweedfs
# None of the rootless engine's usual tests renders, and it takes minutes to load that image.
[ "$extent" != usual ] || WITHOUT_RUNTIME_IMAGE=rootless
prepare dev "${engines[@]}"
chosen_tests=$("$suite" --list "${@:2}")
# Only slow tests use these.
if [[ $extent = all || $* = *ignored* && $chosen_tests =~ (sdks|writable|ordinary_linux)::slow:: ]]; then
  build_general_image
  share_images "${engines[*]}" "$GENERAL_IMAGE"
  install_python_client_from_git
fi

if [[ $extent = all || $* = *ignored* && $chosen_tests =~ e2b::slow:: ]]; then
  build_e2b_image
  share_images "${engines[*]}" "$E2B_IMAGE"
fi

if [ "$extent" = only ]; then
  if [[ $chosen_tests =~ clients::(sdks|mcp|e2b):: ]]; then install_clients; fi
  for engine in "${engines[@]}"; do
    run "tests" "$engine" "${@:2}" --skip ::alone::
    for test in $(grep -oP '^\S+::alone::\w+' <<<"$chosen_tests" || true); do
      [[ $* != *ignored* ]] || run "a test that runs alone" "$engine" --ignored "$test"
    done
  done
else
  say "tsc and eslint on the template and the scripts, and the preview server's own tests"
  tar -c runtime-image/*.?js runtime-image/preview/{src,test} integration/{harness/*.js,e2b/*.mjs} src/console/assets/*.js |
    "${ENGINE_CLI[@]}" run --rm --interactive --network none --workdir /opt/remotion-template "$RUNTIME_IMAGE" sh -ec '
      npm run --silent typecheck
      npm run --silent lint
      tar -x
      npx tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --module nodenext --types node runtime-image/*.?js
      npx eslint --rule "@typescript-eslint/no-require-imports: off" runtime-image integration src/console
      npm --prefix /opt/preview test'
  say "the examples in rustdoc, one of which starts a sandbox"
  as_root env "DOCKER_HOST=$(socket_of podman)" "SANDBOX_ROOT=$STATE/rustdoc" "SANDBOX_IMAGE=$SMALL_IMAGE" \
    cargo test --locked --doc -- --include-ignored

  for engine in "${engines[@]}"; do
    chosen=()
    [ "$extent" = all ] || read -ra chosen <<<"${usual[$engine]}"
    run "the suite" "$engine" "${chosen[@]}"
    if [ "$extent" = all ]; then
      TEST_THREADS=1 run "the tests that run alone" "$engine" --ignored ::alone::
      run "the slow tests" "$engine" --ignored ::slow::
    elif [ "$engine" = docker ]; then
      run "a whole video" "$engine" --ignored remotion::render::alone::
    fi
  done
  run "the fleet, the OpenAPI document and the docs" "${engines[0]}" --ignored fleet:: ::once::
  if [ "$extent" = all ]; then
    TEST_THROUGH_GATEWAY=1 run "the contract through a gateway" "${engines[0]}" "${through_gateway[@]}"
    TEST_THROUGH_GATEWAY=1 run "a whole video through a gateway" "${engines[0]}" --ignored remotion::render::alone::
  fi
fi
[ ${#failed[@]} = 0 ] || die "these failed: ${failed[*]}"
say "all passed, after $SECONDS s"

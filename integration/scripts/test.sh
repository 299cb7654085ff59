#!/usr/bin/env bash
# test.sh usual|all: lints, unit tests and the black-box suite, on each engine in ENGINES.
# test.sh only ARGUMENTS...: the tests of the suite that the arguments choose.
set -euo pipefail
# shellcheck source=integration/scripts/prepare.sh
. "$(dirname "$0")/prepare.sh"
cd "$REPO"
extent=$1
read -ra engines <<<"${ENGINES:-docker podman rootless}"

# To keep `usual` short, each Podman runs the tests in which it most differs, and Docker all but some
# slow ones of the runtime image. `make test-remotion` runs those.
declare -A usual=(
  [docker]="--skip fonts::every --skip remote_media:: --skip render::four --skip render_cli::a_tailwind \
    --skip template::every --skip template::the_browser --skip template::the_root \
    --skip stock_tools::every --skip preview::tailwind --skip preview::the_operator --skip secrets::the_browser \
    --skip footage::a_gif --skip footage::a_program --skip footage::two_tabs \
    --skip preview::a_scene_that_hangs --skip preview::the_disk --skip studio::a_browser --skip mcp::a_model"
  [podman]="fonts::generic isolation:: processes:: modules::what pool:: lifecycle::every compose:: images:: egress::each \
    writable::a_task secrets::curl input:: ports::a_port forks::a_fork_has forks::a_fork_is"
  [rootless]="files:: isolation::the isolation::by modules::what lifecycle::every saves::every startup::a_refusal \
    writable::a_task exact_copies::an_exact secrets::curl paths:: ports::a_port forks::a_fork_has forks::a_fork_is"
)
# It runs by itself. Beside other tests on two cores, its stills can pass Remotion's own limit of 30 s for a frame.
whole_video=render::a_project_in_the_engines_style
# The contract through a gateway. A full fleet queues, and a host adopts nothing.
through_gateway=(api:: archives:: exec:: files:: lifecycle:: live:: modules:: options:: processes:: render:: transfers::
  background:: exact_copies:: forks:: input:: paths:: ports:: rust_client:: secrets:: shell:: studio:: --skip however_a_shell_ends
  --skip the_limit_refuses --skip variables_reach --skip missing_after_an_adoption)

meanwhile() {
  if [ "$extent" != only ]; then
    install_clients
    "$SCRIPTS/lint.sh"
    check_generated_clients
    cargo test --locked --lib --test helper
  fi
  [ "$extent" != all ] || "$REPO/integration/arm64/test.sh"
  suite=$(built_by test --test integration)
  need_python_tool schemathesis schemathesis
}

failed=()
# run WHAT ENGINE ARGUMENTS...
run() {
  say "$1 on $2, after $SECONDS s"
  on_engine "$2" "$suite" --test-threads "${TEST_THREADS:-4}" "${@:3}" || failed+=("$1 on $2;")
}

need_packages jq docker-compose git docker-registry skopeo openssl python3-venv prometheus systemd nats-server shellcheck
need_tools
# None of the rootless engine's usual tests renders, and it takes minutes to load that image.
[ "$extent" != usual ] || WITHOUT_RUNTIME_IMAGE=rootless
prepare dev "${engines[@]}"
# Only slow tests use these.
if [[ $extent = all || $* = *ignored* ]]; then
  build_general_image
  share_images "${engines[*]}" "$GENERAL_IMAGE"
  install_python_client_from_git
fi

if [ "$extent" = only ]; then
  chosen_tests=$("$suite" --list "${@:2}")
  if grep -qE '^(clients|mcp)::' <<<"$chosen_tests"; then install_clients; fi
  for engine in "${engines[@]}"; do run "tests" "$engine" "${@:2}"; done
else
  say "tsc and eslint on the template and the scripts, and the preview server's own tests"
  tar -c runtime-image/*.?js runtime-image/preview/{src,test} integration/harness/*.js |
    "${ENGINE_CLI[@]}" run --rm --interactive --network none --workdir /opt/remotion-template "$RUNTIME_IMAGE" sh -ec '
      npm run --silent typecheck
      npm run --silent lint
      tar -x
      npx tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --module nodenext --types node runtime-image/*.?js
      npx eslint --rule "@typescript-eslint/no-require-imports: off" runtime-image integration
      npm --prefix /opt/preview test'
  say "the examples in rustdoc, one of which starts a sandbox"
  as_root env "DOCKER_HOST=$(socket_of podman)" "SANDBOX_ROOT=$STATE/rustdoc" "SANDBOX_IMAGE=$SMALL_IMAGE" cargo test --locked --doc

  for engine in "${engines[@]}"; do
    chosen=()
    [ "$extent" = all ] || read -ra chosen <<<"${usual[$engine]}"
    run "the suite" "$engine" "${chosen[@]}" --skip "$whole_video"
    if [ "$extent" = all ] || [ "$engine" = docker ]; then run "a whole video" "$engine" "$whole_video"; fi
    if [ "$extent" = all ]; then
      run "an engine's restart" "$engine" --ignored ::alone_
      run "the slow tests" "$engine" --ignored ::slow_
    fi
  done
  run "the fleet, the OpenAPI document and the docs" "${engines[0]}" --ignored ::once_
  [ "$extent" != all ] || TEST_THROUGH_GATEWAY=1 run "the contract through a gateway" "${engines[0]}" "${through_gateway[@]}"
fi
[ ${#failed[@]} = 0 ] || die "these failed: ${failed[*]}"
say "all passed, after $SECONDS s"

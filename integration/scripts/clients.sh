# shellcheck shell=bash
# Functions that check the Python and TypeScript clients, and install them outside the checkout for the tests.

CLIENTS=$STATE/clients

with_client_tools() { as_root env "PATH=$CLIENTS/python/bin:$CLIENTS/node/bin:$PATH" "$@"; }

# The tests are TypeScript files that Node runs as they are, which takes version 24.
need_node() {
  local node
  [ ! -x "$CLIENTS/node/bin/node" ] || return 0
  if node=$(node -p 'parseInt(process.versions.node) >= 24 ? process.execPath : process.exit(1)' 2>/dev/null); then
    as_root mkdir -p "$CLIENTS"
    as_root ln -sfn "${node%/bin/node}" "$CLIENTS/node"
  else
    conda_create "$CLIENTS/node" nodejs=24
  fi
}

need_client_tools() {
  local wanted=$REPO/clients/python/requirements-dev.txt
  need_venv
  need_programs jq
  need_node
  if ! cmp -s "$wanted" "$CLIENTS/requirements-dev.txt"; then
    as_root python3 -m venv "$CLIENTS/python"
    with_client_tools pip install --quiet --no-compile --disable-pip-version-check --requirement "$wanted"
    as_root cp "$wanted" "$CLIENTS/"
  fi
  PATH=$CLIENTS/node/bin:$PATH npm --prefix "$REPO/clients/typescript" ci --silent --ignore-scripts
}

# The oldest releases of E2B's packages that are supported, and the newest that were tried. Each has a folder or an alias.
need_e2b_packages() {
  local folder=$CLIENTS/e2b release
  local -A python=([oldest]="e2b==2.31.0 e2b-code-interpreter==2.9.0" [newest]="e2b==2.68.0 e2b-code-interpreter==2.11.15")
  local node=(e2b-oldest@npm:e2b@2.31.0 e2b-newest@npm:e2b@2.62.1)
  [ "$(cat "$folder/installed" 2>/dev/null)" != "${python[*]} ${node[*]}" ] || return 0
  as_root rm -rf "$folder"
  for release in oldest newest; do
    # shellcheck disable=SC2086
    with_client_tools pip install --quiet --no-compile --disable-pip-version-check --no-warn-conflicts \
      --target "$folder/$release" ${python[$release]}
  done
  with_client_tools npm --prefix "$folder" install --silent --ignore-scripts "${node[@]}"
  echo "${python[*]} ${node[*]}" | as_root tee "$folder/installed" >/dev/null
}

# Installs each package from the archive that a user would get.
install_clients() {
  need_client_tools
  need_e2b_packages
  as_root rm -rf "$CLIENTS"/{archives,project}
  as_root mkdir -p "$CLIENTS"/{archives,project}
  with_client_tools python -m build --quiet --outdir "$CLIENTS/archives" "$REPO/clients/python" >/dev/null
  with_client_tools pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$CLIENTS"/archives/*.whl
  (cd "$REPO/clients/typescript" && with_client_tools npm pack --silent --pack-destination "$CLIENTS/archives" >/dev/null)
  echo '{"type": "module"}' | as_root tee "$CLIENTS/project/package.json" >/dev/null
  with_client_tools npm --prefix "$CLIENTS/project" install --silent "$CLIENTS"/archives/*.tgz
}

# As a user would install the last commit. npm can't install a folder of a repository.
install_python_client_from_git() {
  as_root python3 -m venv --clear "$CLIENTS/from-git"
  as_root "$CLIENTS/from-git/bin/pip" install --quiet --disable-pip-version-check "git+file://$REPO#subdirectory=clients/python"
}

# generate_clients [FOLDER]
generate_clients() {
  cargo build --locked --quiet
  PATH=$CLIENTS/python/bin:$CLIENTS/node/bin:$PATH "$REPO/clients/generate.sh" \
    "${CARGO_TARGET_DIR:-$REPO/target}/debug/sandbox-executor" "$@"
}

lint_clients() {
  need_client_tools
  "$CLIENTS/python/bin/mypy" --strict --cache-dir=/dev/null "$REPO"/clients/python/{src,make_sync.py}
  PATH=$CLIENTS/node/bin:$PATH npm --prefix "$REPO/clients/typescript" run --silent lint
  PATH=$CLIENTS/node/bin:$PATH npm --prefix "$REPO/clients/typescript" run --silent prepare -- --noEmit
}

check_generated_clients() {
  local copy
  copy=$(context_of clients)
  generate_clients "$copy/clients"
  diff -ru --exclude node_modules --exclude dist "$REPO/clients" "$copy/clients" ||
    die "the clients' generated files are out of date: run 'make clients'"
  rm -rf "$copy"
}

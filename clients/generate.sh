#!/usr/bin/env bash
# generate.sh PROGRAM [FOLDER]: writes the clients' generated files from that program's OpenAPI document, in this
# folder or in a copy of it. `make clients` runs it with the tools on PATH.
set -euo pipefail
tools=$(cd "$(dirname "$0")" && pwd)
clients=${2:-$tools}
package=$clients/python/src/sandbox_executor
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Only the schemas are wanted, because the clients spell out their own requests.
"$1" openapi | jq '.paths = {}' >"$work/openapi.json"
datamodel-codegen --input "$work/openapi.json" --input-file-type openapi --output "$package/wire.py" \
  --output-model-type typing.TypedDict --target-python-version 3.11 --use-field-description --formatters builtin \
  --custom-file-header '# Generated from the OpenAPI document by generate.sh. Do not edit.'
python3 "$tools/python/make_sync.py" "$package"
ruff check --quiet --no-cache --line-length 120 --select I --fix "$package/wire.py" "$package/_sync"
ruff format --quiet --no-cache --line-length 120 "$package/wire.py" "$package/_sync"
"$tools/typescript/node_modules/.bin/openapi-typescript" "$work/openapi.json" --default-non-nullable=false \
  --output "$clients/typescript/src/wire.ts" >/dev/null

#!/bin/sh
# Fills the bundler cache that every sandbox starts with.
# It renders a frame, so the build fails if the browser does not start.
set -eu

scratch=$(mktemp -d)
cp -p src/root.tsx "$scratch/root.tsx"

bundle() { node_modules/.bin/remotion bundle src/index.ts --out-dir="$scratch/build" --quiet; }

# Webpack keeps its cache in packs, and rewrites a whole pack to split off the entries that a run
# replaced or did not use. One run leaves a single pack of 200 MB, which the first edit in every
# sandbox would rewrite. Editing here moves what depends on the project into small packs.
# A run splits at most one pack, hence several rounds.
bundle
for round in 1 2 3; do
  echo "console.log($round);" >src/warm.tsx
  { echo "import './warm';" && cat "$scratch/root.tsx"; } >src/root.tsx
  bundle
done
rm src/warm.tsx
cp -p "$scratch/root.tsx" src/root.tsx

node_modules/.bin/remotion still Main "$scratch/still.png" --frame=36 --scale=0.25
test -s "$scratch/still.png"
test -x node_modules/.remotion/headless-shell
rm -r "$scratch"

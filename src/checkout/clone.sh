#!/bin/sh
# Makes a self-contained checkout from a mirror, or brings the image's own up to date.
set -eu
mirror=$1 url=$2 target=$3 commit=$4 branch=$5
if [ -e "$target/.git" ]; then
  cd "$target"
  git fetch --quiet --force --prune --tags "file://$mirror" 'refs/heads/*:refs/remotes/origin/*'
  git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
else
  git clone --quiet --no-checkout --reference "$mirror" "file://$mirror" "$target"
  cd "$target"
  # What `--dissociate` does, but with the mirror's bitmap, which spares a walk through all history.
  git pack-objects --quiet --all --non-empty --use-bitmap-index --delta-base-offset .git/objects/pack/pack </dev/null >/dev/null
  rm .git/objects/info/alternates
fi
git config remote.origin.url "$url"

if [ -n "$branch" ]; then
  git checkout --quiet --force --track -B "$branch" "refs/remotes/origin/$branch"
elif [ -n "$commit" ]; then
  git cat-file -e "$commit" 2>/dev/null || git fetch --quiet "file://$mirror" "$commit"
  git checkout --quiet --force --detach "$commit"
fi

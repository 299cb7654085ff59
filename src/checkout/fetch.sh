#!/bin/sh
# Refreshes a mirror, and prints the commit that a ref names and its branch. Either may be empty.
# The server is always asked, so a run that it refuses gets nothing out of the mirror.
set -eu
cd "$1"
url=$2 ref=$3
[ -f config ] || git init --quiet --bare --template= .
# No other git is at work here, so these are a killed one's.
find . \( -name '*.lock' -o -name 'tmp_pack_*' \) -type f -delete

fetch() { git fetch --quiet --force --no-write-fetch-head "$@"; }
commit_of() { git rev-parse --quiet --verify "$1^{commit}"; }

# Whether the server gives this run that commit. Another run may have brought it, from a ref that this one can't see.
is_served() {
  if ! commit_of "$1" >/dev/null; then
    fetch "$url" "$1:refs/commits/$1"
  elif [ -z "$(git for-each-ref --count=1 --contains "$1" refs/heads refs/tags)" ]; then
    git init --quiet --bare /tmp/empty && (cd /tmp/empty && fetch --depth=1 "$url" "$1")
  fi
}

fetch --prune "$url" 'refs/heads/*:refs/heads/*' 'refs/tags/*:refs/tags/*'
# The first bitmap, for clone.sh. Git's own upkeep renews it.
[ -n "$(find objects/pack -name '*.bitmap')" ] || git repack -q -a -d --write-bitmap-index
if [ -z "$ref" ]; then
  ref=$(git ls-remote --symref "$url" HEAD | sed -n 's/^ref: \(.*\)[[:space:]]HEAD$/\1/p')
  if [ -z "$ref" ] && [ -z "$(git for-each-ref --count=1)" ]; then
    echo ' '
    exit
  fi
  [ -z "$ref" ] || git symbolic-ref HEAD "$ref"
fi

branch=${ref#refs/heads/}
if commit=$(commit_of "refs/heads/$branch"); then
  echo "$commit $branch"
  exit
fi
case $ref in
  refs/heads/* | refs/tags/*) name=$ref ;;
  refs/*) name=$ref && fetch "$url" "$ref:$ref" ;;
  *[!0-9a-fA-F]*) name=refs/tags/$ref ;;
  *) name=$ref && { is_served "$ref" || name=refs/tags/$ref; } ;;
esac
if ! commit=$(commit_of "$name"); then
  echo "the repository has no branch, tag or commit ${ref:-for its HEAD}"
  exit 1
fi
echo "$commit "

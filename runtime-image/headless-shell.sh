#!/bin/sh
# Starts Chromium for Remotion, with the sandbox's egress proxy and extra CA, and with WebGL.
set -eu

# Chromium reads extra CAs only from a database in the user's home. That home is saved, and the next run
# has another CA, so the database is in /tmp.
trust_extra_ca() {
  database=/tmp/.nssdb
  mkdir -p "$HOME/.pki"
  if [ ! -L "$HOME/.pki/nssdb" ]; then
    rm -rf "$HOME/.pki/nssdb"
    ln -sfT "$database" "$HOME/.pki/nssdb"
  fi
  [ ! -d "$database" ] || return 0
  staged=$(mktemp -d "$database.XXXXXX")
  certutil -N --empty-password -d "sql:$staged"
  # certutil takes one certificate from a file, and the operator's file may hold several.
  csplit --quiet --elide-empty-files --prefix="$staged/ca-" "$SANDBOX_EXTRA_CA_FILE" '/BEGIN CERTIFICATE/' '{*}'
  for certificate in "$staged"/ca-*; do
    if grep -q 'BEGIN CERTIFICATE' "$certificate"; then
      certutil -A -a -d "sql:$staged" -t C,, -n "${certificate##*/}" -i "$certificate"
    fi
  done
  # Several browsers may start at once. The first to finish supplies the database for all.
  mv -T "$staged" "$database" 2>/dev/null || rm -r "$staged"
}

[ -z "${SANDBOX_EXTRA_CA_FILE:-}" ] || trust_extra_ca

if [ -n "${HTTPS_PROXY:-}" ]; then
  # Remotion always turns proxies off. Chromium still reaches loopback, and so the bundle, directly.
  for argument; do
    shift
    case $argument in
    --no-proxy-server | --proxy-server=* | --proxy-bypass-list=*) ;;
    *) set -- "$@" "$argument" ;;
    esac
  done
  set -- "--proxy-server=$HTTPS_PROXY" "$@"
fi

# A sandbox has no GPU, so three.js needs WebGL in software. Chromium calls that unsafe for pages
# from the web, but here the page's author can already run any program.
exec chromium-headless-shell --enable-unsafe-swiftshader "$@"

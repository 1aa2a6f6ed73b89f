#!/usr/bin/env bash
# Installs the pinned clients, agent frameworks, servers and suite into the directory given. Steps that are done are skipped.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

mkdir -p node
cp "$here"/node/* node/
if ! cmp -s node/package-lock.json node/installed; then
  (cd node && npm ci --engine-strict --ignore-scripts --no-audit --no-fund --loglevel=error)
  cp node/package-lock.json node/installed
fi

# Each major release of the SDK and each agent framework has an environment of its own, as their pins conflict.
for pins in "$here"/python/requirements-*.txt; do
  venv=python-$(basename "${pins##*/requirements-}" .txt)
  if ! cmp -s "$pins" "$venv/installed"; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install -q -r "$pins"
    cp "$pins" "$venv/installed"
  fi
done

(cd "$here" && go build -buildvcs=false -o "$OLDPWD/" ./goserver ./goauthserver ./golifecycle \
  github.com/modelcontextprotocol/go-sdk/conformance/everything-server)

# Old releases of the Go SDK read a body more leniently, and are still deployed.
mkdir -p go-old
cp "$here"/goserver/main.go go-old/
cd go-old
if [ ! -f go.sum ]; then
  printf 'module goserver\n\ngo 1.27\n\nrequire github.com/modelcontextprotocol/go-sdk v1.2.0\n' >go.mod
  go mod tidy
fi
go build -buildvcs=false .

#!/usr/bin/env bash
# `make e2e-docs`: runs the tests in this directory on the archive given. Needs Linux with user namespaces, and iproute2.
set -euo pipefail
cd "$(dirname "$0")/../.."
ARCHIVE=$(realpath "$1")
ENVOY=${ENVOY:-$(go run ./internal/build/getenvoy)}
export ARCHIVE ENVOY
go -C e2e build -buildvcs=false -o ../.tools/mcpserver ./cmd/mcpserver
go -C e2e test -tags long -c -o ../.tools/docs.test ./docs

# The docs' commands bind fixed ports, and Envoy keeps a file in /dev/shm, so they get a network with only
# loopback and a /dev/shm of their own.
exec unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc bash -ec '
  ip link set lo up
  mount -t tmpfs tmpfs /dev/shm
  exec .tools/docs.test -test.v -test.timeout 15m'

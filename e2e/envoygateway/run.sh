#!/usr/bin/env bash
# `make e2e-envoy-gateway`: builds Envoy Gateway and runs the tests in this directory against it.
set -euo pipefail
cd "$(dirname "$0")"
source ../kubetest/tools.sh

# Without optimisation Envoy Gateway builds in minutes.
go build -o "$tools/envoy-gateway/" -gcflags='all=-N -l' -ldflags='-s -w' tool
go test -tags long -c -o "$tools/envoy-gateway/gateway.test"
GATEWAY_SOURCE=$(go list -m -f '{{.Dir}}' github.com/envoyproxy/gateway)
export GATEWAY_SOURCE PATH=$tools/envoy-gateway:$PATH

isolated gateway.test -test.v -test.timeout 20m "$@"

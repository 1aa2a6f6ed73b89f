#!/usr/bin/env bash
# `make e2e-istio`: builds Istio's control plane and runs the tests in this directory against it.
set -euo pipefail
cd "$(dirname "$0")"
source ../kubetest/tools.sh

# Without optimisation Istio builds in minutes.
go build -o "$tools/istio/" -tags=disable_pgv -gcflags='all=-N -l' \
  -ldflags='-s -w -X istio.io/istio/pkg/version.buildVersion=1.31.0' tool
go test -tags long -c -o "$tools/istio/istio.test"
ISTIO_SOURCE=$(go list -m -f '{{.Dir}}' istio.io/istio)
export ISTIO_SOURCE PATH=$tools/istio:$PATH

isolated istio.test -test.v -test.timeout 20m "$@"

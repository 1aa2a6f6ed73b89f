# shellcheck shell=bash
# Sourced by the run.sh of e2e/istio and e2e/envoygateway. It installs the programs that both need and
# puts them on the PATH. Needs Linux with user namespaces, iproute2, and micromamba.
repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=$repo/.tools

if [[ ! -x $tools/kubernetes/bin/kube-apiserver ]]; then
  command -v micromamba >/dev/null || { echo "these tests need micromamba to install etcd and Kubernetes" >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$tools/kubernetes" --channel conda-forge \
    kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4
fi

ENVOY=${ENVOY:-$(go -C "$repo" run ./internal/build/getenvoy)}
redis=$(command -v redis-server || bash "$repo/e2e/harness/get-redis.sh" "$tools/redis")
service=$(sed -n 's/^const rlsVersion = "\(.*\)"/\1/p' "$repo/e2e/harness/tools.go")
[[ -x $tools/ratelimit-$service/service_cmd ]] ||
  GOBIN=$tools/ratelimit-$service go install "github.com/envoyproxy/ratelimit/src/service_cmd@$service"
go -C "$repo/e2e" build -o "$tools/mcpserver" ./cmd/mcpserver

PATH=$repo/dist:$tools:$tools/kubernetes/bin:$tools/ratelimit-$service:$(dirname "$redis"):$PATH
export ENVOY PATH

# isolated runs a command with a network, mounts and processes of its own, which end with it.
isolated() {
  mkdir -p "$tools/root"
  exec unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
    bash "$repo/e2e/kubetest/isolate.sh" "$tools/root" "$@"
}

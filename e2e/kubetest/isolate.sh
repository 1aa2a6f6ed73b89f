#!/usr/bin/env bash
# Usage, inside new namespaces: isolate.sh EMPTY_DIRECTORY COMMAND...
# The control planes bind fixed ports on every interface, and use fixed paths such as /certs. So the command
# gets only loopback, and a root that shows the machine's directories but takes new ones in memory.
set -euo pipefail
root=$1
shift

ip link set lo up
mount -t tmpfs tmpfs "$root"
mount --make-unbindable "$root"
for directory in /*/; do
  mkdir "$root$directory"
  mount --rbind "$directory" "$root$directory"
done
mount -t tmpfs tmpfs "$root/var/lib"
mkdir -p "$root/var/lib/istio/data" "$root/certs" "$root/sds"

echo 127.0.0.1 localhost server.example.test ratelimit.mcp.svc.cluster.local \
  envoy-gateway.envoy-gateway-system.svc.cluster.local{,.} >"$root/var/lib/hosts"
mount --bind "$root/var/lib/hosts" "$root/etc/hosts"

KUBETEST_ISOLATED=yes exec unshare --root "$root" --wd "$PWD" "$@"

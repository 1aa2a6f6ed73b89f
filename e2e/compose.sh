#!/usr/bin/env bash
# compose.sh prepare   writes what docker-compose.yaml mounts
# compose.sh           also starts it all, runs the scenarios against it, and removes it
set -euo pipefail
cd "$(dirname "$0")"
out=../dist/compose

generate_envoy() {
	../dist/mcplimit generate envoy "$@" --upstream http://mcpserver:3001 \
		--listen 0.0.0.0:10000 --admin 0.0.0.0:9901 --module /etc/envoy/mcplimit.wasm
}

mkdir -p $out
generate_envoy compose/policy.yaml >$out/envoy.yaml
generate_envoy compose/policy-global.yaml --ratelimit ratelimit:8080 >$out/envoy-global.yaml
../dist/mcplimit generate ratelimit compose/policy-global.yaml >$out/ratelimit.yaml
CGO_ENABLED=0 GOOS=linux go build -buildvcs=false -o $out/mcpserver ./cmd/mcpserver
chmod a+r $out/* ../dist/mcplimit.wasm # the images do not run as this user
if [[ ${1-} == prepare ]]; then
	exit
fi

# A project name of its own, so that `down` cannot remove the counts of a stack started by hand.
compose=(docker compose --project-name mcplimit-e2e --profile global)
trap '"${compose[@]}" down --volumes' EXIT
"${compose[@]}" up --detach
if ! go test -count=1 -v -run '^TestDeployment$' . -proxy 127.0.0.1:10000 -replicas 127.0.0.1:10001,127.0.0.1:10002; then
	"${compose[@]}" logs --tail 50
	exit 1
fi

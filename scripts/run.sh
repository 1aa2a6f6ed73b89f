#!/usr/bin/env bash
# `make run`: Envoy with the limiter, in front of the demo server or of $UPSTREAM, until Ctrl-C.
set -euo pipefail
cd "$(dirname "$0")/.."

LISTEN=${LISTEN:-127.0.0.1:10000}
export ENVOY=${ENVOY:-$(command -v envoy || go run ./internal/build/getenvoy 1.40.2)}

children=()
log=$(mktemp)
stop_children() {
  trap - EXIT
  kill ${children[@]+"${children[@]}"} 2>/dev/null || true
  wait
  rm -f "$log"
}
trap stop_children EXIT
trap 'exit 0' INT TERM HUP

# Prints the URL that follows the text $1 in the log, or fails once the process $2 has exited.
wait_for_url() {
  until grep -m1 -o "^$1 [^ ]*" "$log" | grep -o 'http.*'; do
    kill -0 "$2" 2>/dev/null || return 1
    sleep 0.1
  done
}

if [[ -z ${UPSTREAM:-} ]]; then
  (cd e2e && go build -o ../.tools/mcpserver ./cmd/mcpserver)
  .tools/mcpserver -listen 127.0.0.1:0 >>"$log" &
  children+=($!)
  UPSTREAM=$(wait_for_url 'mcpserver: listening on' $!)
  UPSTREAM=${UPSTREAM%/mcp}
fi

if [[ -z ${POLICY:-} ]]; then
  # A copy, so that trying a reload changes no tracked file.
  POLICY=dist/demo.yaml
  cp scripts/demo.yaml "$POLICY"
fi

dist/mcplimit run "$POLICY" --upstream "$UPSTREAM" --listen "$LISTEN" 2> >(trap '' INT; tee -a "$log" >&2) &
limiter=$!
children+=("$limiter")

if url=$(wait_for_url 'Listening on' "$limiter"); then
  cat <<LOOP

Paste this into another terminal. With the demo policy, five calls are admitted and the rest rejected:

for i in 1 2 3 4 5 6 7 8; do
  curl -s $url/mcp -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \\
    -d '{"jsonrpc":"2.0","id":'\$i',"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}' | grep jsonrpc
done

A rejected tool call is a result that a model can read. Any other request gets the JSON-RPC error -32029,
and one with no id gets HTTP 429:

curl -s $url/mcp -d '{"jsonrpc":"2.0","id":9,"method":"prompts/get","params":{"name":"greet"}}'; echo
curl -si $url/mcp -d '{"jsonrpc":"2.0","method":"tools/call","params":{"name":"echo"}}'; echo

LOOP
fi
wait "$limiter"

#!/usr/bin/env bash
# Runs the browser tests with $CHROMIUM, or with the chromium on the PATH. If there is none, it installs Debian's.
# Arguments are passed to go test.
set -euo pipefail
cd "$(dirname "$0")"

export CHROMIUM=${CHROMIUM:-chromium}
if [[ $CHROMIUM == chromium ]] && ! command -v chromium >/dev/null && command -v apt-get >/dev/null; then
	apt=(apt-get -qq)
	((EUID == 0)) || apt=(sudo "${apt[@]}")
	"${apt[@]}" update
	"${apt[@]}" install --yes --no-install-recommends chromium
fi
if ! command -v "$CHROMIUM" >/dev/null; then
	echo "$CHROMIUM was not found: install Chromium, and put it on the PATH or set CHROMIUM to its path" >&2
	exit 1
fi
exec go test -tags long -count=1 -v -timeout 20m . "$@"

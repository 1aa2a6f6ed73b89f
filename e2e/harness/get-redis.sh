#!/usr/bin/env bash
# Prints the path of a redis-server, installing one first if necessary. With apt that takes no root
# and starts no system service: the packages are only unpacked, into the directory given.
set -euo pipefail
dir=$1

unpack_debs() {
	mkdir -p "$dir/lists/partial" "$dir/cache/archives/partial"
	local apt=(apt-get -qq -o Dir::State::Lists="$dir/lists" -o Dir::Cache="$dir/cache" -o Debug::NoLocking=1)
	"${apt[@]}" update
	"${apt[@]}" install --yes --download-only --reinstall --no-install-recommends redis-tools
	for deb in "$dir"/cache/archives/*.deb; do
		dpkg-deb --extract "$deb" "$dir/root"
	done
	rm -r "$dir/lists" "$dir/cache"
	# Debian ships one program, which is the server when it is called by that name.
	ln -sf redis-check-rdb "$dir/root/usr/bin/redis-server"
	cat >"$dir/redis-server" <<-SCRIPT
		#!/bin/sh
		LD_LIBRARY_PATH="$dir/root/usr/lib/$(uname -m)-linux-gnu" exec "$dir/root/usr/bin/redis-server" "\$@"
	SCRIPT
	chmod +x "$dir/redis-server"
}

if [[ ! -x $dir/redis-server ]]; then
	if command -v apt-get >/dev/null; then
		unpack_debs >&2
	elif command -v brew >/dev/null; then
		brew install redis >&2
		command -v redis-server
		exit
	else
		echo "the tests need redis-server: install it and put it on PATH" >&2
		exit 1
	fi
fi
echo "$dir/redis-server"

#!/usr/bin/env bash
# Unpacks the Debian or Ubuntu packages of Prometheus and promtool into the directory given.
# That takes no root, and starts no system service.
set -euo pipefail
root=$1
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

mkdir -p "$root" "$scratch/lists/partial" "$scratch/archives/partial"
options=(-qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o Debug::NoLocking=1)
apt-get "${options[@]}" update
apt-get "${options[@]}" install --yes --download-only --reinstall --no-install-recommends prometheus
find "$scratch/archives" -name 'prom*.deb' -exec dpkg-deb --extract {} "$root" \;

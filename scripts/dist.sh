#!/usr/bin/env bash
# `make dist`: release archives and their checksums in dist/. One commit and one Go version
# always give the same bytes.
set -euo pipefail
cd "$(dirname "$0")/.."

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -f dist/mcplimit_*.tar.gz

for platform in ${PLATFORMS:-linux_amd64 linux_arm64 darwin_amd64 darwin_arm64}; do
  name=mcplimit_${VERSION:?}_$platform
  mkdir -p "$stage/$name/envoy"
  CGO_ENABLED=0 GOOS=${platform%_*} GOARCH=${platform#*_} go build -trimpath -buildvcs=false \
    -ldflags="-s -w -X main.version=$VERSION" -o "$stage/$name/mcplimit" ./cmd/mcplimit
  cp -R dist/mcplimit.wasm LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs "$stage/$name/"
  cp -R envoy/examples envoy/monitoring "$stage/$name/envoy/"
done

# In Python because the tar and checksum commands of Linux and macOS share too few options.
python3 - "$stage" "${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}" <<'PYTHON'
import gzip, hashlib, pathlib, sys, tarfile

def normalize_entry(entry):
    if entry.name.endswith(".go"):
        return None
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mtime = int(sys.argv[2])
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry

dist = pathlib.Path("dist")
files = [dist / "mcplimit.wasm"]
for directory in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    files.append(dist / f"{directory.name}.tar.gz")
    with gzip.GzipFile(files[-1], "wb", mtime=0) as compressed, tarfile.open(fileobj=compressed, mode="w") as archive:
        archive.add(directory, directory.name, filter=normalize_entry)
(dist / "SHA256SUMS").write_text("".join(f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in files))
PYTHON
cat dist/SHA256SUMS

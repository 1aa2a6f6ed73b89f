name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  # A new vulnerability or a new release of Go can appear without any change to the code.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with: {fetch-depth: 0}
      # This is the oldest Go that a contributor may have. make downloads the pinned release with it.
      - &setup-go
        uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
          cache-dependency-path: |
            **/go.sum
            .go-version
      - &setup-python
        uses: actions/setup-python@v6
        with: {python-version-file: .python-version}
      - run: make test
      - run: make lint
      - run: make dist
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: |
            dist/*.tar.gz
            dist/mcplimit.wasm
            dist/SHA256SUMS

  longer:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target:
          - conformance
          # On Ubuntu, AppArmor lets only the runner's Chrome start Chromium's sandbox.
          - e2e-browser CHROMIUM=google-chrome
          - e2e-compose
          - e2e-docs
          - e2e-prometheus
          - fuzz FUZZTIME=30s
          - test-optimiser
          - test-unoptimised
          - vulncheck
    steps:
      - uses: actions/checkout@v7
      - *setup-go
      - *setup-python
      - if: matrix.target == 'conformance'
        uses: actions/setup-node@v6
        with: {node-version-file: e2e/conformance/node/package.json}
      - run: make ${{ matrix.target }}

  # This job warns of what the next Go will need, so a release does not wait for it.
  next-go:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - *setup-go
      - *setup-python
      - name: Find the newest release or release candidate of Go
        run: echo "NEXT_GO=$(go list -m -versions go | awk '{print $NF}')" >>"$GITHUB_ENV"
      - run: make test-unoptimised GO_VERSION="$NEXT_GO"
      - name: Check that the optimiser accepts the pinned series of Go, and stops cleanly on another
        run: |
          pinned_series=$(cut -d. -f1,2 .go-version)
          if [[ $NEXT_GO == "$pinned_series".* ]]; then
            make module GO_VERSION="$NEXT_GO"
          elif make module GO_VERSION="$NEXT_GO" 2>errors.txt; then
            echo "The optimiser accepted Go $NEXT_GO, which it does not know."
            exit 1
          else
            cat errors.txt
            grep -q 'the optimiser stopped' errors.txt
            grep -q 'OPTIMISE=false' errors.txt
          fi

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [check, longer]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: {name: release}
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." -- *
        env:
          GH_TOKEN: ${{ github.token }}

# Everything that these targets download or build for their own use goes under .tools/.
TOOLS   := .tools
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX  ?= $(HOME)/.local
# Releases are built and tested with the Go version in .go-version, which the installed Go downloads if necessary.
GO_VERSION := $(shell cat .go-version)
GO      := GOTOOLCHAIN=go$(GO_VERSION) go
GOBUILD := $(GO) build -trimpath -buildvcs=false
LINTER  := $(TOOLS)/golangci-lint-v2.16.0
WASM    := GOOS=wasip1 GOARCH=wasm
# OPTIMISE=false builds a slower module that works the same, as for a release of Go that the optimiser does not know.
OPTIMISE ?= true
# The compiler inlines the functions in plugin/hot.txt. Go's cache sees only a profile's name, so it has a checksum.
PROFILE := $(TOOLS)/hot-$(firstword $(shell cat plugin/hot.txt internal/build/hotprofile/main.go | cksum)).pgo
INLINE  := $(and $(filter true,$(OPTIMISE)),-gcflags='github.com/...=-pgoprofile=$(PROFILE)')
LINK    := GOWORK='$(CURDIR)/internal/build/nopretty/module.work' $(WASM) $(GOBUILD) -buildmode=c-shared

.PHONY: build module run install dist test test-packages test-e2e lint bench conformance fuzz soak e2e-istio e2e-compose clean

build: module
	cp dist/mcplimit.wasm cmd/mcplimit/module/
	CGO_ENABLED=0 $(GOBUILD) -ldflags='-s -w -X main.version=$(VERSION)' -o dist/mcplimit ./cmd/mcplimit

module: $(PROFILE)
	$(LINK) $(INLINE) -ldflags=-buildid= -o $(TOOLS)/linked.wasm ./plugin
	$(GO) run ./internal/build/postlink -optimise=$(OPTIMISE) $(TOOLS)/linked.wasm dist/mcplimit.wasm

$(PROFILE):
	mkdir -p $(TOOLS)
	$(GO) run ./internal/build/hotprofile plugin/hot.txt $@

# Regenerates the list of the functions that a small call enters. The optimiser and the training change no call, so
# they are skipped. The test in internal/build/hotlist sets HOT_OUTPUT, and compares the result with plugin/hot.txt.
HOT_OUTPUT := plugin/hot.txt
.PHONY: hot
hot:
	rm -rf $(TOOLS)/hot
	mkdir -p $(TOOLS)/hot
	$(LINK) -ldflags=-dumpdep -o $(TOOLS)/hot/linked.wasm ./plugin 2> $(TOOLS)/hot/symbols
	$(GO) run ./internal/build/postlink -optimise=false $(TOOLS)/hot/linked.wasm $(TOOLS)/hot/module.wasm
	$(GO) run ./internal/build/hotlist $(addprefix $(TOOLS)/hot/,module.wasm linked.wasm symbols) > $(TOOLS)/hot/list
	cp $(TOOLS)/hot/list '$(HOT_OUTPUT)'

run: build
	@UPSTREAM='$(UPSTREAM)' POLICY='$(POLICY)' exec bash scripts/run.sh

install: build
	mkdir -p '$(PREFIX)/bin'
	install -m 755 dist/mcplimit '$(PREFIX)/bin/mcplimit'

dist: build
	GOTOOLCHAIN=go$(GO_VERSION) VERSION='$(VERSION)' bash scripts/dist.sh

test: test-packages test-e2e

FILTER_PACKAGES := ./classify/...,./counters,./plugin/...,./internal/httpfilter,./internal/ratelimit,./internal/rls,./internal/overload,./internal/telemetry,./internal/reply,./internal/proxywasm
# -count=1 because Go's test cache does not see that the module or Envoy has changed.
# The tests that run on wazero are single-threaded, and -race makes its compiler ten times slower.
test-packages: build
	$(GO) test -race -count=1 -tags wasm_module $$(go list ./... | grep -v -e /moduletest -e /hotlist -e /postlink)
	$(GO) test -count=1 -coverpkg=$(FILTER_PACKAGES) -coverprofile=$(TOOLS)/coverage.out ./internal/moduletest
	$(GO) test -count=1 -tags wasm_module ./internal/moduletest ./internal/build/hotlist ./internal/build/postlink/...

test-e2e: build
	cd e2e && go test -count=1 -timeout 20m ./...

.PHONY: test-unoptimised test-optimiser vulncheck

test-unoptimised:
	$(MAKE) test OPTIMISE=false

# Go's own tests of these packages run on code that has been through the optimiser.
STANDARD_PACKAGES ?= runtime runtime/debug runtime/metrics internal/runtime/maps reflect iter sync sync/atomic \
	context unique weak time testing/synctest errors fmt strconv strings bytes slices maps sort math math/big \
	math/bits regexp unicode/utf8 encoding/base64 encoding/binary encoding/json hash/maphash net/netip \
	compress/flate crypto/sha256 text/template go/parser
# -s=false keeps the functions' names, which the optimiser needs and go test would strip.
test-optimiser:
	$(GOBUILD) -o $(TOOLS)/runoptimised ./internal/build/runoptimised
	$(WASM) $(GO) test -short -count=1 -vet=off -ldflags=-s=false -timeout 30m \
		-exec '$(CURDIR)/$(TOOLS)/runoptimised' $(STANDARD_PACKAGES)

# go run puts the pinned Go first on the PATH, where govulncheck looks for it.
VULNCHECK := golang.org/x/vuln/cmd/govulncheck@v1.11.0
vulncheck:
	$(GO) run $(VULNCHECK) $(ARGS) ./...
	$(GO) run -exec 'env $(WASM)' $(VULNCHECK) $(ARGS) ./plugin

lint: $(LINTER)
	go vet -tags long,wasm_module ./...
	go vet ./internal/moduletest
	$(WASM) go vet ./plugin/... ./internal/proxywasm
	$(LINTER) run --build-tags long,wasm_module ./...
	$(WASM) $(LINTER) run ./plugin/... ./internal/proxywasm
	for dir in $$(find e2e -name go.mod -not -path '*/node_modules/*' -exec dirname {} \;); do \
		(cd $$dir && go vet -tags long ./... && '$(CURDIR)/$(LINTER)' run --build-tags long ./...) || exit 1; \
	done

$(LINTER):
	GOBIN='$(CURDIR)/$(TOOLS)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
	mv $(TOOLS)/golangci-lint $@

bench: build
	cd e2e && go run ./bench $(ARGS)

conformance: build
	cd e2e && go test -tags long -count=1 -v -timeout 30m ./conformance $(ARGS)

FUZZTIME ?= 10m
# By default the fuzzer would spend up to a minute shrinking each new input.
FUZZ := $(GO) test -run '^$$' -fuzztime $(FUZZTIME) -fuzzminimizetime 1s -fuzz
fuzz:
	$(FUZZ) FuzzScanner ./classify/jsonrpc
	$(FUZZ) FuzzProjection ./classify/jsonrpc
	$(FUZZ) FuzzRoute ./classify
	$(FUZZ) FuzzLoad ./policy
	$(FUZZ) FuzzSyntax ./policy
	$(FUZZ) FuzzReplay ./internal/cli/replay

soak: build upgrade
	$(GO) test -tags long,wasm_module -count=1 -v -timeout 30m -run TestLong ./internal/moduletest
	cd e2e && go test -tags long -count=1 -v -timeout 60m ./soak $(ARGS)

.PHONY: upgrade
upgrade: build
	cd e2e && go test -tags long -count=1 -v -timeout 20m ./upgrade

.PHONY: fairness
fairness: build
	cd e2e && go test -tags long -count=1 -v -timeout 40m ./fairness $(ARGS)

e2e-istio: build
	bash e2e/istio/run.sh $(ARGS)

.PHONY: e2e-envoy-gateway
e2e-envoy-gateway: build
	bash e2e/envoygateway/run.sh $(ARGS)

.PHONY: e2e-browser
e2e-browser: build
	bash e2e/browser/run.sh $(ARGS)

e2e-compose: build
	bash e2e/compose.sh

.PHONY: e2e-docs e2e-prometheus
e2e-docs: PLATFORM = linux_$(shell go env GOARCH)
e2e-docs:
	$(MAKE) dist PLATFORMS=$(PLATFORM) VERSION='$(VERSION)'
	bash e2e/docs/run.sh dist/mcplimit_*_$(PLATFORM).tar.gz

e2e-prometheus: build $(TOOLS)/prometheus/usr/bin/promtool
	cd e2e && go test -tags long -count=1 -v -run '^TestPrometheus' .

$(TOOLS)/prometheus/usr/bin/promtool:
	bash e2e/harness/get-prometheus.sh $(TOOLS)/prometheus

clean:
	rm -rf dist cmd/mcplimit/module/mcplimit.wasm

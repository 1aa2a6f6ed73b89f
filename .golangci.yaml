version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
    # These keep the code plain to read.
    - funlen
    - gocognit
    - gocritic
    - lll
    - nestif
    - revive
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
    funlen: {lines: 60, statements: 45}
    gocognit: {min-complexity: 20}
    gocritic:
      disable-all: true
      enabled-checks: [elseif, ifElseChain, initClause, singleCaseSwitch, sloppyReassign]
    lll: {line-length: 120, tab-width: 4}
    nestif: {min-complexity: 5}
    revive:
      rules:
        - name: flag-parameter
        - name: indent-error-flow
        - name: superfluous-else
  exclusions:
    presets: [std-error-handling]
    rules:
      # A struct tag cannot be broken across lines.
      - {path: ^policy/spec\.go$, source: 'jsonschema:"', linters: [lll]}
      - {path: _test\.go$, linters: &plain [funlen, gocognit, gocritic, lll, nestif, revive]}
      # The end-to-end harness and the benchmark are test code too.
      - {path: ^e2e/, linters: *plain}
formatters:
  enable: [gofmt]

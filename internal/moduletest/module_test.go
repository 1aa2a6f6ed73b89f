//go:build wasm_module

package moduletest

import (
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

func checkNames(t *testing.T, subject string, got []string, expected string) {
	t.Helper()
	if got = slices.Compact(slices.Sorted(slices.Values(got))); !slices.Equal(got, strings.Fields(expected)) {
		t.Errorf("the module's %s have changed to:\n%s", subject, strings.Join(got, " "))
	}
}

// An older Envoy rejects a module that imports a WASI call which it lacks, and any new package can add such an import.
func TestModule_WASIImports(t *testing.T) {
	var names []string
	for _, imported := range compileModule().Imports {
		if name, isWASI := strings.CutPrefix(imported, "wasi_snapshot_preview1."); isWASI {
			names = append(names, name)
		}
	}
	// Each name is in FOR_ALL_WASI_FUNCTIONS of proxy-wasm-cpp-host. jsontext links fd_read, which is never called.
	checkNames(t, "WASI imports", names, `
args_get args_sizes_get clock_time_get environ_get environ_sizes_get fd_close fd_fdstat_get fd_fdstat_set_flags
fd_prestat_dir_name fd_prestat_get fd_read fd_write poll_oneoff proc_exit random_get sched_yield`)
}

// Envoy enters every callback that exists, some once per chunk of a response.
func TestModule_Exports(t *testing.T) {
	checkNames(t, "exports", compileModule().Exports, `
_initialize malloc proxy_abi_version_0_2_0 proxy_on_configure proxy_on_context_create proxy_on_delete
proxy_on_http_call_response proxy_on_queue_ready proxy_on_request_body proxy_on_request_headers
proxy_on_request_trailers proxy_on_response_body proxy_on_response_headers proxy_on_tick proxy_on_vm_start`)
}

func TestModule_UnderSixMegabytes(t *testing.T) {
	if size := len(readModuleFile()); size >= 6_000_000 {
		t.Errorf("the module has %d bytes", size)
	}
}

func parseModule(t *testing.T) *wasm.Module {
	t.Helper()
	parsed, err := wasm.Parse(readModuleFile())
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// Envoy logs a trap's backtrace only if the module has names.
func TestModule_EveryFunctionIsNamed(t *testing.T) {
	parsed := parseModule(t)
	if i := slices.IndexFunc(parsed.Functions, func(f wasm.Function) bool { return f.Name == "" }); i >= 0 {
		t.Errorf("function %d of %d has no name", i, len(parsed.Functions))
	}
}

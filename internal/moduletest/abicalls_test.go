//go:build wasm_module

package moduletest

import (
	"slices"
	"strings"
	"testing"
	"time"

	binary "github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
	"github.com/mcplimit/mcplimit/internal/emulator/wasm"
)

type countedModule struct {
	*wasm.Module
	wasm.CallCounter
	code *binary.Module
}

func compileCountedModule(t *testing.T) *countedModule {
	t.Helper()
	m := &countedModule{code: parseModule(t)}
	var err error
	if m.Module, err = wasm.CompileCounted(readModuleFile(), &m.CallCounter); err != nil {
		t.Fatal(err)
	}
	return m
}

// hasEntered reports whether a function whose name starts with prefix has run since Reset.
func (m *countedModule) hasEntered(t *testing.T, prefix string) bool {
	t.Helper()
	if !slices.ContainsFunc(m.code.Functions, func(f binary.Function) bool { return strings.HasPrefix(f.Name, prefix) }) {
		t.Fatalf("the module has no function whose name starts with %s", prefix)
	}
	for index := range m.CallsByFunction {
		if strings.HasPrefix(m.code.Function(index).Name, prefix) {
			return true
		}
	}
	return false
}

// A small call's CPU time depends on its number of ABI calls, in both directions. Unlike the time, that is
// deterministic.
func TestSmallCall_ABICallCountAndNoAllocation(t *testing.T) {
	counted := compileCountedModule(t)
	for name, row := range map[string]struct {
		request
		layout      option
		maxABICalls int
		more        string
	}{
		"no endpoint":             {newToolCall("a").withPath("/index.html"), useOneStage, 8, ""},
		"a key":                   {newToolCall("a").withKey("k"), useOneStage, 32, ""},
		"a user":                  {newToolCall("a").withUser("u").withKey("eyJhbGciOiJub25lIn0.e30.x"), useOneStage, 23, ""},
		"a user, two stages":      {newToolCall("a").withUser("u").withKey("eyJhbGciOiJub25lIn0.e30.x"), useTwoStages, 37, ""},
		"a user with an override": {newToolCall("a").withUser("u"), useOneStage, 23, "overrides: [{match: {caller: u}, base: 200000}]"},
	} {
		g := startGatewayOn(t, counted.Engine, "base: 100000\n"+row.more, withWorkers(1), row.layout)
		g.requireAdmitted(1100, row.request)
		counted.Reset()
		g.requireAdmitted(1, row.request)
		if got := counted.Entries + counted.HostCalls; got > row.maxABICalls {
			t.Errorf("%s: %d ABI calls, expected at most %d", name, got, row.maxABICalls)
		}
		if counted.hasEntered(t, "runtime.mallocgc") {
			t.Errorf("%s: the call allocates", name)
		}
	}
}

// During a garbage collection, each store of a pointer calls a write barrier.
func TestGarbageCollection_FinishesWithoutAllocations(t *testing.T) {
	counted := compileCountedModule(t)
	g := startGatewayOn(t, counted.Engine, "base: 100000", withWorkers(1), holdHeaders)
	isCollecting := func() bool {
		counted.Reset()
		g.requireAdmitted(1, newToolCall("a"))
		return counted.hasEntered(t, "runtime.gcWriteBarrier")
	}
	for round := 0; !isCollecting(); round++ {
		if round == 20_000 {
			t.Fatal("rejections started no garbage collection")
		}
		g.roundTrip(newPost("{]"))
	}
	g.advanceClock(20 * time.Second)
	if isCollecting() {
		t.Error("the garbage collection still runs after two ticks")
	}
}

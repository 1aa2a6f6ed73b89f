package wasm

import (
	"errors"
	"strings"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

const (
	errnoBadFile     proxywasm.Status = 8
	errnoUnsupported proxywasm.Status = 52
)

// wasiFunctions replace wazero's own, which offer files and sleeping that Envoy does not.
var wasiFunctions = map[string]hostFunction{
	"args_get":            returnStatus(proxywasm.OK),
	"args_sizes_get":      func(g *guest, a []uint64) proxywasm.Status { return g.putSizes(nil, a) },
	"environ_get":         environGet,
	"environ_sizes_get":   func(g *guest, a []uint64) proxywasm.Status { return g.putSizes(g.vm.Environ(), a) },
	"clock_time_get":      clockTimeGet,
	"random_get":          randomGet,
	"sched_yield":         returnStatus(proxywasm.OK),
	"fd_write":            fdWrite,
	"fd_read":             returnStatus(errnoUnsupported),
	"fd_close":            returnStatus(proxywasm.OK),
	"fd_fdstat_get":       returnStatus(errnoBadFile),
	"fd_fdstat_set_flags": returnStatus(errnoUnsupported),
	"fd_prestat_get":      returnStatus(errnoBadFile),
	"fd_prestat_dir_name": returnStatus(errnoBadFile),
	"proc_exit":           panicWith("the module exited"),
	// Envoy 1.36 to 1.38 return an error that Go's runtime treats as fatal.
	"poll_oneoff": panicWith("the module called poll_oneoff"),
}

func returnStatus(result proxywasm.Status) hostFunction {
	return func(*guest, []uint64) proxywasm.Status { return result }
}

func panicWith(reason string) hostFunction {
	return func(*guest, []uint64) proxywasm.Status { panic(errors.New(reason)) }
}

func (g *guest) putSizes(values []string, a []uint64) proxywasm.Status {
	g.putUint32(a[0], uint32(len(values)))
	g.putUint32(a[1], uint32(len(strings.Join(values, ""))+len(values)))
	return proxywasm.OK
}

func environGet(g *guest, a []uint64) proxywasm.Status {
	pointers, buffer := a[0], a[1]
	for _, variable := range g.vm.Environ() {
		g.putUint32(pointers, uint32(buffer))
		pointers += 4
		buffer += uint64(copy(g.getBytes(buffer, uint64(len(variable)+1)), variable+"\x00"))
	}
	return proxywasm.OK
}

func clockTimeGet(g *guest, a []uint64) proxywasm.Status {
	const realtime = 0
	nanoseconds := int64(g.vm.Monotonic())
	if uint32(a[0]) == realtime {
		nanoseconds = g.vm.Now().UnixNano()
	}
	le.PutUint64(g.getBytes(a[2], 8), uint64(nanoseconds))
	return proxywasm.OK
}

func randomGet(g *guest, a []uint64) proxywasm.Status {
	for rest := g.getBytes(a[0], a[1]); len(rest) > 0; {
		rest = rest[copy(rest, le.AppendUint64(nil, g.vm.Random()[0])):]
	}
	return proxywasm.OK
}

// fdWrite logs the runtime's output, such as a panic's trace.
func fdWrite(g *guest, a []uint64) proxywasm.Status {
	var text string
	for i := range uint64(uint32(a[2])) {
		vector := g.getBytes(a[1]+8*i, 8)
		text += g.getString(uint64(le.Uint32(vector)), uint64(le.Uint32(vector[4:])))
	}
	g.vm.Log(proxywasm.Error, strings.TrimSuffix(text, "\n"))
	g.putUint32(a[3], uint32(len(text)))
	return proxywasm.OK
}

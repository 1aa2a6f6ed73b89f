package wasm

import (
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// proxyFunctions decode the module's calls of proxy-wasm 0.2, and hand them to the VM.
var proxyFunctions = map[string]hostFunction{
	"proxy_continue_stream": func(g *guest, _ []uint64) proxywasm.Status { return g.vm.ContinueRequest() },
	"proxy_define_metric": func(g *guest, a []uint64) proxywasm.Status {
		g.putUint32(a[3], g.vm.DefineCounter(g.getString(a[1], a[2])))
		return proxywasm.OK
	},
	"proxy_dequeue_shared_queue": func(g *guest, a []uint64) proxywasm.Status {
		return g.newResultWriter(a[1], a[2])(g.vm.Dequeue(uint32(a[0])))
	},
	"proxy_enqueue_shared_queue": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.Enqueue(uint32(a[0]), g.getBytes(a[1], a[2]))
	},
	"proxy_get_buffer_bytes": func(g *guest, a []uint64) proxywasm.Status {
		return g.newResultWriter(a[3], a[4])(g.vm.Read(proxywasm.Buffer(a[0]), int(uint32(a[1])), int(uint32(a[2]))))
	},
	"proxy_get_header_map_pairs": func(g *guest, a []uint64) proxywasm.Status {
		return g.newResultWriter(a[1], a[2])(g.vm.HeaderPairs(proxywasm.HeaderMap(a[0])))
	},
	"proxy_get_header_map_value": func(g *guest, a []uint64) proxywasm.Status {
		return g.newResultWriter(a[3], a[4])(g.vm.Header(proxywasm.HeaderMap(a[0]), g.getString(a[1], a[2])))
	},
	"proxy_get_property": func(g *guest, a []uint64) proxywasm.Status {
		return g.newResultWriter(a[2], a[3])(g.vm.Property(g.getString(a[0], a[1])))
	},
	"proxy_get_shared_data": func(g *guest, a []uint64) proxywasm.Status {
		value, token, status := g.vm.SharedData(g.getBytes(a[0], a[1]))
		g.putUint32(a[4], token)
		return g.newResultWriter(a[2], a[3])(value, status)
	},
	"proxy_http_call": httpCall,
	"proxy_increment_metric": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.IncrementMetric(uint32(a[0]), int64(a[1]))
	},
	"proxy_log": func(g *guest, a []uint64) proxywasm.Status {
		g.vm.Log(proxywasm.LogLevel(a[0]), g.getString(a[1], a[2]))
		return proxywasm.OK
	},
	"proxy_record_metric": func(g *guest, a []uint64) proxywasm.Status {
		g.vm.RecordMetric(uint32(a[0]), a[1])
		return proxywasm.OK
	},
	"proxy_register_shared_queue": func(g *guest, a []uint64) proxywasm.Status {
		queue, status := g.vm.RegisterQueue(g.getString(a[0], a[1]))
		g.putUint32(a[2], queue)
		return status
	},
	"proxy_replace_header_map_value": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.ReplaceHeader(proxywasm.HeaderMap(a[0]), g.getString(a[1], a[2]), g.getString(a[3], a[4]))
	},
	"proxy_send_local_response": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.SendResponse(int(uint32(a[0])), decodeHeaders(g.getBytes(a[5], a[6])), g.getBytes(a[3], a[4]))
	},
	"proxy_set_effective_context": func(g *guest, a []uint64) proxywasm.Status { return g.vm.Enter(uint32(a[0])) },
	"proxy_set_property": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.SetProperty(g.getString(a[0], a[1]), g.getBytes(a[2], a[3]))
	},
	"proxy_set_shared_data": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.SetSharedData(g.getBytes(a[0], a[1]), g.getBytes(a[2], a[3]), uint32(a[4]))
	},
	"proxy_set_tick_period_milliseconds": func(g *guest, a []uint64) proxywasm.Status {
		return g.vm.SetTickPeriod(decodeMilliseconds(a[0]))
	},
}

func decodeMilliseconds(arg uint64) time.Duration {
	return time.Duration(uint32(arg)) * time.Millisecond
}

// httpCall delivers the response to the running context, since only a plugin's root context makes callouts.
func httpCall(g *guest, a []uint64) proxywasm.Status {
	g.calloutCount++
	plugin := uint64(g.runningContext)
	id := g.calloutCount
	done := func(bodySize int) {
		headerCount := min(bodySize, 1)
		g.call("proxy_on_http_call_response", plugin, uint64(id), uint64(headerCount), uint64(bodySize), 0)
	}
	g.putUint32(a[9], id)
	headers := decodeHeaders(g.getBytes(a[2], a[3]))
	return g.vm.Call(g.getString(a[0], a[1]), headers, g.getBytes(a[4], a[5]), decodeMilliseconds(a[8]), done)
}

func decodeHeaders(encoded []byte) emulator.Headers {
	if len(encoded) == 0 {
		return nil
	}
	headers := make(emulator.Headers, le.Uint32(encoded))
	sizes := encoded[4:]
	values := encoded[4+8*len(headers):]
	for i := range 2 * len(headers) {
		size := le.Uint32(sizes[4*i:])
		headers[i/2][i%2] = string(values[:size])
		values = values[size+1:]
	}
	return headers
}

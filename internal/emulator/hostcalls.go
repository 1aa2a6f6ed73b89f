package emulator

import (
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// This file has the host calls that have no file of their own. proxywasm.Host documents them all.

var logLevels = []string{"trace", "debug", "info", "warn", "error", "critical"}

func (v *VM) Log(level proxywasm.LogLevel, line string) {
	if !v.shouldFail("proxy_log") {
		v.proxy.Logs = append(v.proxy.Logs, Log{logLevels[level], strings.Clone(line)})
	}
}

func (v *VM) DefineCounter(name string) uint32 {
	p := v.proxy
	p.Metrics[name] += 0
	p.metricNames = append(p.metricNames, name)
	return uint32(len(p.metricNames) - 1)
}

func (v *VM) Increment(counter, amount uint32) {
	if v.IncrementMetric(counter, int64(amount)) != proxywasm.OK {
		panic("a metric could not be incremented")
	}
}

// IncrementMetric is the host call behind Increment.
func (v *VM) IncrementMetric(metric uint32, amount int64) proxywasm.Status {
	switch {
	case v.shouldFail("proxy_increment_metric"):
		return proxywasm.InternalFailure
	case amount <= 0:
		return proxywasm.BadArgument
	}
	v.proxy.Metrics[v.proxy.metricNames[metric]] += amount
	return proxywasm.OK
}

func (v *VM) SetGauge(name string, value uint64) { v.RecordMetric(v.DefineCounter(name), value) }

// RecordMetric is the host call behind SetGauge.
func (v *VM) RecordMetric(metric uint32, value uint64) {
	v.proxy.Metrics[v.proxy.metricNames[metric]] = int64(value)
}

func (v *VM) SetTickPeriod(period time.Duration) proxywasm.Status {
	v.effective.plugin.setTickPeriod(period)
	return proxywasm.OK
}

func (v *VM) Enter(context uint32) proxywasm.Status {
	s, found := v.scopes[context]
	if !found {
		return proxywasm.BadArgument
	}
	v.effective = s
	return proxywasm.OK
}

func (v *VM) Read(from proxywasm.Buffer, offset, size int) ([]byte, proxywasm.Status) {
	var buffer []byte
	switch s := v.effective; {
	case v.shouldFail("proxy_get_buffer_bytes"):
		return nil, proxywasm.InternalFailure
	case from == proxywasm.RequestBody && s.filter != nil && s.filter.body != nil:
		buffer = *s.filter.body
	case from == proxywasm.ResponseBody && s.filter != nil && s.filter.responseBody != nil:
		buffer = s.filter.responseBody
	case from == proxywasm.CalloutBody && s.plugin.calloutResponse != nil:
		buffer = []byte(s.plugin.calloutResponse.Body)
	case from == proxywasm.Configuration:
		buffer = []byte(s.plugin.config)
	default:
		return nil, proxywasm.NotFound
	}
	buffer = buffer[min(len(buffer), offset):]
	return v.copyResult(buffer[:min(len(buffer), size)])
}

func (v *VM) ContinueRequest() proxywasm.Status {
	if f := v.effective.filter; f != nil {
		f.headers = nil
		f.body = nil
		v.deferred = append(v.deferred, f.resume)
	}
	return proxywasm.OK
}

func (v *VM) SendResponse(status int, headers [][2]string, body []byte) proxywasm.Status {
	if v.shouldFail("proxy_send_local_response") {
		return proxywasm.InternalFailure
	}
	v.replied = true
	if f := v.effective.filter; f != nil {
		reply := Response{Status: status, Headers: slices.Clone(headers), Body: string(body), Local: true}
		v.deferred = append(v.deferred, func() { f.stream.replyLocally(reply) })
	}
	return proxywasm.OK
}

func (v *VM) Now() time.Time { return v.proxy.config.Clock.Now().Add(v.proxy.config.Skew) }

func (v *VM) Monotonic() time.Duration { return v.proxy.config.Clock.Now().Sub(v.proxy.bootTime) }

func (v *VM) Random() [2]uint64 { return [2]uint64{v.proxy.random.Uint64(), v.proxy.random.Uint64()} }

// Environ returns the VM's environment, as NAME=value.
func (v *VM) Environ() []string { return v.proxy.config.Env }

func (v *VM) Getenv(name string) string {
	for _, variable := range v.Environ() {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

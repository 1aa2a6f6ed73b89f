//go:build wasip1

package proxywasm

import (
	"os"
	"time"

	sdk "github.com/proxy-wasm/proxy-wasm-go-sdk/proxywasm"
)

// The calls in this file go through the SDK or Go's own library.

// toStatus does not tell the SDK's errors apart, since the filter treats them all alike.
func toStatus(err error) Status {
	if err != nil {
		return InternalFailure
	}
	return OK
}

func (Host) SendResponse(status int, headers [][2]string, body []byte) Status {
	const noGRPCStatus = -1
	return toStatus(sdk.SendHttpResponse(uint32(status), headers, body, noGRPCStatus))
}

func (Host) Enter(context uint32) Status { return toStatus(sdk.SetEffectiveContext(context)) }

func (Host) ContinueRequest() Status { return toStatus(sdk.ResumeHttpRequest()) }

func (Host) RegisterQueue(name string) (uint32, Status) {
	queue, err := sdk.RegisterSharedQueue(name)
	return queue, toStatus(err)
}

func (Host) Enqueue(queue uint32, item []byte) Status {
	return toStatus(sdk.EnqueueSharedQueue(queue, item))
}

func (Host) Dequeue(queue uint32) ([]byte, Status) {
	item, err := sdk.DequeueSharedQueue(queue)
	return item, toStatus(err)
}

func (Host) Call(cluster string, headers [][2]string, body []byte, timeout time.Duration, done func(int)) Status {
	onResponse := func(_, bodySize, _ int) { done(bodySize) }
	_, err := sdk.DispatchHttpCall(cluster, headers, body, nil, uint32(timeout.Milliseconds()), onResponse)
	return toStatus(err)
}

func (Host) SetTickPeriod(period time.Duration) Status {
	return toStatus(sdk.SetTickPeriodMilliSeconds(uint32(period.Milliseconds())))
}

func (Host) DefineCounter(name string) uint32 { return uint32(sdk.DefineCounterMetric(name)) }

func (Host) Increment(counter, amount uint32) {
	sdk.MetricCounter(counter).Increment(uint64(amount))
}

func (Host) SetGauge(name string, value uint64) {
	// The SDK can only add to a gauge, and workers would race at that. Envoy sets a gauge that is recorded.
	sdk.MetricHistogram(sdk.DefineGaugeMetric(name)).Record(value)
}

func (Host) Log(level LogLevel, line string) {
	if level == Error {
		sdk.LogError(line)
	} else {
		sdk.LogWarn(line)
	}
}

func (Host) Now() time.Time { return time.Now() }

func (Host) Getenv(name string) string { return os.Getenv(name) }

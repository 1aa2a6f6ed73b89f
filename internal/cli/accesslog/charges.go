package accesslog

import (
	"iter"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// ParseCharges yields the bucket name and the amount of each item of a charges field, and skips malformed items. The
// request's own charges come first, one for each counter. The adjustments of tasks follow, and may be negative.
func ParseCharges(field string) iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for item := range strings.SplitSeq(field, telemetry.ItemSeparator) {
			bucketName, text, found := strings.Cut(item, telemetry.PartSeparator)
			if !found {
				continue
			}
			const maxBitCount = 40 // so that no sum of amounts overflows
			if amount, err := strconv.ParseInt(text, 10, maxBitCount); err == nil && !yield(bucketName, amount) {
				return
			}
		}
	}
}

// IsResetBeforeResult reports whether the upstream reset the stream while the filter awaited the call's result. The
// filter then refunded the buckets with refund: errors, after Envoy had written Charges.
func (e *Entry) IsResetBeforeResult() bool {
	if e.Awaiting != telemetry.AwaitingResult {
		return false
	}
	for flag := range strings.SplitSeq(e.Flags, ",") {
		// These are the flags of Envoy's Router::Filter::streamResetReasonToResponseFlag.
		switch flag {
		case "UC", "UpstreamConnectionTermination", "UR", "UpstreamRemoteReset", "UPE", "UpstreamProtocolError",
			"LR", "LocalReset", "UF", "UpstreamConnectionFailure", "UO", "UpstreamOverflow":
			return true
		}
	}
	return false
}

package telemetry

import (
	"strconv"

	"github.com/mcplimit/mcplimit/policy"
)

// QuotaCharge is what a request has added to one counter of a quota. It is negative for the refund of a task.
type QuotaCharge struct {
	Bucket *policy.Bucket
	Cost   int64
	// AwaitsResult reports that a reset by the upstream would refund it.
	AwaitsResult bool
}

// AppendOutcome appends the access log's fields that a response can change. unread may be empty.
func AppendOutcome(line []byte, charges []QuotaCharge, unread UnreadCause) []byte {
	prefix := " " + KeyCharges + "="
	awaitsResult := false
	for _, c := range charges {
		line = append(appendTrusted(line, prefix, c.Bucket.Name), PartSeparator...)
		line = strconv.AppendInt(line, c.Cost, 10)
		prefix = ItemSeparator
		awaitsResult = awaitsResult || c.AwaitsResult
	}
	if awaitsResult {
		line = append(line, " "+KeyAwaiting+"="+AwaitingResult...)
	}
	return appendTrusted(line, " "+KeyUnread+"=", string(unread))
}

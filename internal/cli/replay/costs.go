package replay

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Cost implements observer. For a cost that depends on an argument, it returns the logged one.
func (s *simulation) Cost(b *policy.Bucket, byPolicy uint32) uint32 {
	line := &s.line
	if len(line.gaps.reasons) > 0 && line.gaps.reasons[b] != "" {
		return 0
	}
	followsArgument := func(m jsonrpc.Message) bool {
		return m.Method == policy.CallTool && b.Price(m.Name).Argument != nil
	}
	if len(s.policy.Arguments) == 0 || !slices.ContainsFunc(line.request.messages, followsArgument) {
		return byPolicy
	}
	// A per-address bucket has the cost of its parent.
	cost, logged := line.nextCost(b, s.policy.Buckets[b.Index].Name)
	if !logged {
		s.stats[b].unpricedCount++
		return byPolicy
	}
	return cost
}

// nextCost returns the cost of the next charge to b. The line's costs field lists them under name, in order.
func (line *currentLine) nextCost(b *policy.Bucket, name string) (cost uint32, logged bool) {
	earlier := countOccurrences(line.pricedBuckets, b)
	line.pricedBuckets = append(line.pricedBuckets, b)
	for item := range strings.SplitSeq(line.entry.Costs, telemetry.ItemSeparator) {
		bucket, text, _ := strings.Cut(item, telemetry.PartSeparator)
		if number, err := strconv.ParseUint(text, 10, 32); bucket == name && err == nil && earlier >= 0 {
			cost = uint32(number)
			logged = true
			earlier--
		}
	}
	return cost, logged
}

package overload

import (
	"time"

	"github.com/mcplimit/mcplimit/counters"
)

// penalizedClient is a caller or an address that has caused resets within penaltyTTL.
type penalizedClient struct {
	thresholds blockThresholds
	penalty    int
	// delayedCount is the number of its delayed rejections that have not been sent.
	delayedCount int
	// onProbation is true from when the penalty reaches its threshold until it is back at 0. Each request is then
	// penalized in advance, so that the client cannot send a burst of them as soon as it may send one.
	onProbation              bool
	lastResetAt, nextProbeAt counters.Time
}

func (c *penalizedClient) addReset() {
	c.penalty = min(c.penalty+resetPenalty, c.thresholds.penalty)
	c.onProbation = c.onProbation || c.penalty == c.thresholds.penalty
}

func (c *penalizedClient) reducePenalty(amount int) {
	c.penalty = max(c.penalty-amount, 0)
	c.onProbation = c.onProbation && c.penalty > 0
}

// hasRecentResets reports whether the client has caused more resets than an ordinary one occasionally does.
func (c *penalizedClient) hasRecentResets() bool {
	return c.delayedCount > 0 || c.penalty >= 3*resetPenalty
}

// getBlockDuration returns how long the client must wait to send a request upstream, or 0.
func (c *penalizedClient) getBlockDuration(body BodyState, now counters.Time) time.Duration {
	switch {
	case body == BodyIncomplete && c.delayedCount >= c.thresholds.delayedCount:
		return EarlyResetWindow
	case c.penalty < c.thresholds.penalty || now >= c.nextProbeAt:
		return 0
	case c.delayedCount > 0:
		return EarlyResetWindow
	default:
		return probeInterval
	}
}

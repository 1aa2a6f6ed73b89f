package overload

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/counters"
)

// If a request ends after the upstream has seen its headers, Envoy resets it on a connection that other clients
// share. An upstream defends itself against many resets by closing the connection, with every call on it. An
// upstream Envoy does so when half of its streams are reset within two seconds of starting, or when resets exceed 33
// a second.

const (
	// EarlyResetWindow is the age below which a stream's reset is early, and the delay of a delayed rejection.
	EarlyResetWindow = 2200 * time.Millisecond
	// resetPenalty is added for each early reset. A response removes 1, so under a third of the streams are reset.
	resetPenalty = 2
	// delayThreshold is the penalty from which rejections are delayed.
	delayThreshold = 10 * resetPenalty
	// probeInterval is how often a blocked client may send one request, by which it can lower its penalty.
	probeInterval = time.Second
	// penaltyTTL is how long a client's penalty is kept after its last reset.
	penaltyTTL = time.Minute
	// maxPenalizedClients bounds the memory. Past it, the rejections of all further clients are delayed.
	maxPenalizedClients = 4096
)

// blockThresholds are the penalty, and the number of delayed rejections, at which a client is blocked.
type blockThresholds struct{ penalty, delayedCount int }

var (
	callerThresholds = blockThresholds{penalty: 50 * resetPenalty, delayedCount: 48}
	// An address has thresholds too, because one client can forge many credentials. The first reset of each new
	// credential counts against newcomerThresholds and every other against addressThresholds, so that a few looping
	// credentials do not block a newcomer. The two delayedCounts add up to under 33 resets a second.
	addressThresholds  = blockThresholds{penalty: 75 * resetPenalty, delayedCount: 52}
	newcomerThresholds = blockThresholds{penalty: 50 * resetPenalty, delayedCount: 20}
)

// The ids of an address's two entries are its hash plus these offsets. The hash itself is its anonymous caller's id.
const (
	addressOffset   = 1
	newcomersOffset = 2
)

// ResetGuard limits the early resets that one client can cause. A client's penalty grows with each of them. From
// delayThreshold, its rejections are delayed until they are no longer early. From its blockThresholds, its requests
// are rejected on their headers, which resets nothing. Connections belong to a worker, so a guard does too.
// The zero value is ready to use.
type ResetGuard struct{ clients map[uint64]*penalizedClient }

// ResetState is one stream's part in a ResetGuard. The zero value has none.
type ResetState struct {
	// delayedFor are the clients whose delayedCount includes this stream.
	delayedFor []*penalizedClient
	// prepaidBy are the clients on probation that were penalized for this stream in advance.
	prepaidBy []*penalizedClient
	// ForwardedAt is when the upstream got the stream's headers. It is 0 unless the stream has passed Check.
	ForwardedAt counters.Time
}

// BodyState says how much of a request has been read when its headers are forwarded.
type BodyState uint8

const (
	// BodyIncomplete means that a rejection or a disconnect would reset the stream.
	BodyIncomplete BodyState = iota
	// BodyComplete means that the request is decided before it is forwarded, so only a disconnect would.
	BodyComplete
)

// Block is why a request is rejected before the upstream sees its headers.
type Block struct {
	// RetryAfter is when the block ends, unless the client causes more resets. It says nothing about any bucket.
	RetryAfter time.Duration
	// ByAddress reports that the caller itself is not blocked, but its address is.
	ByAddress bool
}

// IsActive reports whether any client is tracked.
func (g *ResetGuard) IsActive() bool { return len(g.clients) > 0 }

// IsTracked reports whether the caller or its address has caused a reset within penaltyTTL. If not, Check blocks
// nothing, and can be skipped.
func (g *ResetGuard) IsTracked(key ClientKey) bool {
	caller, address, newcomers := g.findClients(key)
	return caller != nil || address != nil || newcomers != nil
}

// Check is called just before the upstream would see the headers of a request. It returns nil if the request may
// proceed, and then also for every later call with the same stream.
func (g *ResetGuard) Check(stream *ResetState, key ClientKey, body BodyState, now counters.Time) *Block {
	if stream.ForwardedAt != 0 {
		return nil
	}
	caller, address, newcomers := g.findClients(key)
	switch {
	case key.IsNew && caller == nil:
		address = newcomers
	// An accepted caller with few resets of its own is not blocked for the other clients at its address.
	case !key.IsNew && (caller == nil || !caller.hasRecentResets()):
		address = nil
	}
	clients := slices.DeleteFunc([]*penalizedClient{caller, address}, func(c *penalizedClient) bool { return c == nil })
	var retryAfter time.Duration
	for _, c := range clients {
		retryAfter = max(retryAfter, c.getBlockDuration(body, now))
	}
	if retryAfter > 0 {
		return &Block{RetryAfter: retryAfter, ByAddress: caller == nil || caller.getBlockDuration(body, now) == 0}
	}
	stream.ForwardedAt = now
	for _, c := range clients {
		if c.onProbation {
			c.addReset()
			c.nextProbeAt = now + counters.Time(probeInterval)
			stream.prepaidBy = append(stream.prepaidBy, c)
		}
	}
	return nil
}

// RecordRejection is called for a rejection that will reset the stream upstream, and returns how long to delay its
// local reply.
func (g *ResetGuard) RecordRejection(stream *ResetState, key ClientKey, now counters.Time) (delay time.Duration) {
	clients := g.getOrAddClients(key, now)
	caller := clients[0]
	if !slices.ContainsFunc(clients, func(c *penalizedClient) bool { return c.penalty >= delayThreshold }) {
		stream.penalize(clients)
		return 0
	}
	// One caller alone must not get its address blocked, so it adds no more there than its own threshold.
	if caller.delayedCount >= caller.thresholds.delayedCount {
		clients = clients[:1]
	}
	for _, c := range clients {
		c.delayedCount++
	}
	stream.delayedFor = clients
	return EarlyResetWindow
}

// RecordEarlyDisconnect penalizes a client that left before any response, since that resets the stream too.
func (g *ResetGuard) RecordEarlyDisconnect(stream *ResetState, key ClientKey, now counters.Time) {
	stream.penalize(g.getOrAddClients(key, now))
}

// RecordAdmittedDisconnect is called for a client that left an admitted call before any response. It is penalized
// only if the reset is known to be early. reservedAt is when the request was last charged, or 0.
func (g *ResetGuard) RecordAdmittedDisconnect(stream *ResetState, key ClientKey, reservedAt, now counters.Time) {
	forwardedAt := max(stream.ForwardedAt, reservedAt)
	if forwardedAt != 0 && now-forwardedAt < counters.Time(EarlyResetWindow) {
		g.RecordEarlyDisconnect(stream, key, now)
		return
	}
	stream.RefundPrepaid()
	// The stream of an untracked caller may be younger than reservedAt. Tracking gives its next ones a ForwardedAt.
	// Half of the table is left for the clients that have a penalty.
	if g.clients[key.Caller] == nil && len(g.clients) < maxPenalizedClients/2 {
		g.getOrAddClient(key.Caller, callerThresholds, now)
	}
}

// RecordResponse lowers the penalty of a client whose request got a response.
func (g *ResetGuard) RecordResponse(stream *ResetState, key ClientKey) {
	stream.RefundPrepaid()
	caller, address, newcomers := g.findClients(key)
	// One response must not pay for a reset in both of the address's entries.
	if newcomers != nil && newcomers.penalty > 0 {
		address = newcomers
	}
	for _, c := range [...]*penalizedClient{caller, address} {
		if c != nil {
			c.reducePenalty(1)
		}
	}
}

// RemoveExpired forgets the clients whose last reset is penaltyTTL old.
func (g *ResetGuard) RemoveExpired(now counters.Time) {
	for id, c := range g.clients {
		if c.delayedCount == 0 && now-c.lastResetAt >= counters.Time(penaltyTTL) {
			delete(g.clients, id)
		}
	}
}

// findClients returns the entry of the key's caller and, for a credential, the two of its address. Each may be nil.
func (g *ResetGuard) findClients(key ClientKey) (caller, address, newcomers *penalizedClient) {
	if key.ByCredential {
		address, newcomers = g.clients[key.Address+addressOffset], g.clients[key.Address+newcomersOffset]
	}
	return g.clients[key.Caller], address, newcomers
}

// getOrAddClients returns the entries that a stream's reset counts against. The caller's entry comes first.
func (g *ResetGuard) getOrAddClients(key ClientKey, now counters.Time) []*penalizedClient {
	isNewcomer := key.IsNew && g.clients[key.Caller] == nil
	caller := g.getOrAddClient(key.Caller, callerThresholds, now)
	switch {
	case !key.ByCredential:
		return []*penalizedClient{caller}
	case isNewcomer:
		return []*penalizedClient{caller, g.getOrAddClient(key.Address+newcomersOffset, newcomerThresholds, now)}
	default:
		return []*penalizedClient{caller, g.getOrAddClient(key.Address+addressOffset, addressThresholds, now)}
	}
}

func (g *ResetGuard) getOrAddClient(id uint64, thresholds blockThresholds, now counters.Time) *penalizedClient {
	if g.clients == nil {
		g.clients = map[uint64]*penalizedClient{}
	}
	c := g.clients[id]
	switch {
	case c != nil:
	case len(g.clients) < maxPenalizedClients:
		c = &penalizedClient{thresholds: thresholds}
		g.clients[id] = c
	default:
		c = &penalizedClient{thresholds: thresholds, penalty: delayThreshold}
	}
	c.lastResetAt = now
	return c
}

// penalize adds one early reset to each of clients that has not prepaid it.
func (s *ResetState) penalize(clients []*penalizedClient) {
	// One caller alone must not get its address blocked, so past its own threshold only it is penalized.
	if clients[0].onProbation {
		clients = clients[:1]
	}
	for _, c := range clients {
		if !slices.Contains(s.prepaidBy, c) {
			c.addReset()
		}
	}
	s.prepaidBy = nil
}

// EndDelay records that the stream's rejection, if it was delayed, is no longer waiting.
func (s *ResetState) EndDelay() {
	for _, c := range s.delayedFor {
		c.delayedCount--
	}
	s.delayedFor = nil
}

// RefundPrepaid records that the stream did not cause an early reset.
func (s *ResetState) RefundPrepaid() {
	for _, c := range s.prepaidBy {
		c.reducePenalty(resetPenalty)
	}
	s.prepaidBy = nil
}

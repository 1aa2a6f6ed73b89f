//go:build !long

package fairness

import "time"

const (
	maxRunDuration     = 5 * time.Minute
	newCallersPerRound = 10 // of each kind, in each round of the normal callers
)

// mainVariants has each setup and each scope once.
var mainVariants = []variant{{istio, "local"}, {standalone, "global"}}

// listTestCases has one scenario of each kind, with small tables.
func listTestCases() []testCase {
	underIstio, standaloneOnly := mainVariants[:1], mainVariants[1:]
	return []testCase{
		{rejectionLoop(noisyKey, 200), mainVariants},
		{keysLoopOnRejections, underIstio},
		{malformedLoop(noisyUser), underIstio},
		{expiredTokens(1), standaloneOnly},
		{forgedKeysAtManyAddresses(500, 2000), underIstio},
		{uniqueSites(500, 2000), underIstio},
		{uniqueURIs(noisyKey, 1000), underIstio},
		{uniqueToolsInFlight(1000), underIstio},
		{incompleteCalls, mainVariants},
		{incompleteBatches(noisyKey), underIstio},
		{slowBodies(noisyKey.name, constantCaller(noisyKey), 300), standaloneOnly},
		{abandonedCalls(noisyUser), underIstio},
		{cancelledCalls(noisyKey, 8), holdVariants},
		{largeBatches(noisyKey.name, constantCaller(noisyKey), "rate_limited"), standaloneOnly},
	}
}

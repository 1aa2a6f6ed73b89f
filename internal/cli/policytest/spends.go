package policytest

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/httpfilter"
)

// SpendsReader sends request to proxy. It returns the stream, and the sorted names of the buckets that admitted it.
type SpendsReader func(proxy *explain.Proxy, request explain.Example) (_ *emulator.Stream, bucketNames []string)

// InspectSpends is the SpendsReader for emulator.Native. It reads the stream's reservation.
func InspectSpends(proxy *explain.Proxy, request explain.Example) (_ *emulator.Stream, bucketNames []string) {
	stream := proxy.Send(request)
	stream.Inspect(func(_ *httpfilter.Filter, s *httpfilter.Stream) {
		for _, charge := range s.Reservation.Charges() {
			if charge.WasAdmitted() {
				bucketNames = append(bucketNames, charge.Bucket.Name)
			}
		}
	})
	slices.Sort(bucketNames)
	return stream, slices.Compact(bucketNames)
}

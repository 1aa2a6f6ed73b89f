package optimiser

import (
	"math"
	"slices"
)

// A region is one basic block, a loop, or the whole function. The parts of a region are ordered so that every jump
// between them goes forward, or back to the region's header. WebAssembly's branches can do exactly those two things.
type region struct {
	// header is the block at which the region starts.
	header *basicBlock
	// blocks are all those within the region, at any depth.
	blocks []*basicBlock
	// parts is nil for a single block that is not a loop.
	parts  []*region
	isLoop bool
	// sideEntries are the other blocks that are reached from outside the region, by a jump or by the runtime.
	// If there are any, the region starts with a switch on pc.
	sideEntries []*basicBlock
}

func findRegions(f *function) *region {
	whole := &region{header: f.blocks[0], blocks: f.blocks}
	whole.findParts()
	whole.findSideEntries(f.predecessors())
	return whole
}

// findParts finds the region's parts, which are its strongly connected components, by Tarjan's algorithm.
func (r *region) findParts() {
	search := &componentSearch{region: r, stackIndex: map[*basicBlock]int{}}
	for _, b := range r.blocks {
		search.stackIndex[b] = notVisited
	}
	search.visit(r.header)
	for _, b := range r.blocks {
		if search.stackIndex[b] == notVisited {
			search.visit(b)
		}
	}
	// The algorithm finds a component after all those that it jumps to.
	slices.Reverse(r.parts)
}

type componentSearch struct {
	region *region
	stack  []*basicBlock
	// stackIndex has an entry for each block of the region: its index in the stack, notVisited or assigned (to a part).
	stackIndex map[*basicBlock]int
}

const (
	notVisited = -1
	assigned   = math.MaxInt
)

// visit returns the minimum stack index that is reachable from b.
func (s *componentSearch) visit(b *basicBlock) int {
	ownIndex := len(s.stack)
	s.stackIndex[b] = ownIndex
	s.stack = append(s.stack, b)
	minIndex := assigned
	for _, next := range b.successors() {
		stackIndex, isInRegion := s.stackIndex[next]
		// Without the jumps back to a loop's header, only the loops within it remain.
		repeatsRegion := s.region.isLoop && next == s.region.header
		if !isInRegion || repeatsRegion {
			continue
		}
		if stackIndex == notVisited {
			stackIndex = s.visit(next)
		}
		minIndex = min(minIndex, stackIndex)
	}
	if minIndex < ownIndex {
		return minIndex
	}
	part := &region{header: b, blocks: slices.Clone(s.stack[ownIndex:]), isLoop: minIndex == ownIndex}
	s.stack = s.stack[:ownIndex]
	s.region.parts = append(s.region.parts, part)
	for _, member := range part.blocks {
		s.stackIndex[member] = assigned
	}
	if part.isLoop {
		part.findParts()
	}
	return assigned
}

func (r *region) findSideEntries(predecessors map[*basicBlock][]*basicBlock) {
	isOutside := func(b *basicBlock) bool { return !slices.Contains(r.blocks, b) }
	for _, b := range r.blocks {
		if b != r.header && (b.resumable || slices.ContainsFunc(predecessors[b], isOutside)) {
			r.sideEntries = append(r.sideEntries, b)
		}
	}
	for _, part := range r.parts {
		part.findSideEntries(predecessors)
	}
}

package replay

import (
	"time"
)

// runningCallHeap is a min-heap, by end time, of the calls whose end can change a count.
type runningCallHeap []runningCall

type runningCall struct {
	endTime time.Duration
	status  int
	call    *simulatedCall
}

func (h runningCallHeap) Len() int           { return len(h) }
func (h runningCallHeap) Less(i, j int) bool { return h[i].endTime < h[j].endTime }
func (h runningCallHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runningCallHeap) Push(call any)     { *h = append(*h, call.(runningCall)) }

func (h *runningCallHeap) Pop() any {
	last := len(*h) - 1
	call := (*h)[last]
	*h = (*h)[:last]
	return call
}

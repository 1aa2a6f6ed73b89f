package overload

import "slices"

// A VM's memory never shrinks, so the streams that stay open must not hold much of it.
const (
	// FreeBufferSize is the number of bytes that a stream may buffer outside the budget.
	FreeBufferSize = 4 << 10
	// poolSize is the budget of each pool, in bytes.
	poolSize = 4 << 20
)

// BufferBudget bounds what a worker's streams buffer beyond FreeBufferSize each. When a pool is over its budget, the
// owner that holds the most loses its largest buffer. The zero value is ready to use.
type BufferBudget struct {
	// Verified callers have their own pool, so that anonymous clients cannot evict their buffers.
	unverified, verified pool
}

type pool struct {
	size   int
	owners map[uint64]*owner
}

type owner struct {
	size    int
	buffers []*Buffer
}

// Buffer is one stream's entry in a BufferBudget.
type Buffer struct {
	pool    *pool // nil once the buffer is released
	ownerID uint64
	size    int
	onEvict func()
}

// Register adds an empty buffer. If the budget evicts it, it is released and onEvict is called, possibly during
// another stream's callback. A new credential may be forged, so its buffers are attributed to its address.
func (b *BufferBudget) Register(key ClientKey, onEvict func()) *Buffer {
	buffer := &Buffer{pool: &b.unverified, ownerID: key.Caller, onEvict: onEvict}
	if key.Verified {
		buffer.pool = &b.verified
	}
	if key.IsNew {
		buffer.ownerID = key.Address
	}
	p := buffer.pool
	if p.owners == nil {
		p.owners = map[uint64]*owner{}
	}
	if p.owners[buffer.ownerID] == nil {
		p.owners[buffer.ownerID] = &owner{}
	}
	o := p.owners[buffer.ownerID]
	o.buffers = append(o.buffers, buffer)
	return buffer
}

// Resize records that a registered buffer holds size bytes, and evicts buffers until its pool is within the budget.
// This buffer may be among them.
func (b *Buffer) Resize(size int) {
	p := b.pool
	b.setSize(max(size-FreeBufferSize, 0))
	for p.size > poolSize {
		evicted := p.findLargestBuffer()
		evicted.Release()
		evicted.onEvict()
	}
}

func (b *Buffer) setSize(size int) {
	b.pool.owners[b.ownerID].size += size - b.size
	b.pool.size += size - b.size
	b.size = size
}

// Release removes the buffer from its budget. A second call does nothing.
func (b *Buffer) Release() {
	if b.pool == nil {
		return
	}
	b.setSize(0)
	o := b.pool.owners[b.ownerID]
	o.buffers = slices.DeleteFunc(o.buffers, func(other *Buffer) bool { return other == b })
	if len(o.buffers) == 0 {
		delete(b.pool.owners, b.ownerID)
	}
	b.pool = nil
}

// findLargestBuffer returns the largest buffer of the owner that holds the most.
func (p *pool) findLargestBuffer() *Buffer {
	var largest *owner
	for _, o := range p.owners {
		if largest == nil || o.size > largest.size {
			largest = o
		}
	}
	return slices.MaxFunc(largest.buffers, func(a, b *Buffer) int { return a.size - b.size })
}

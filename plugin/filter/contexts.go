package filter

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// Contexts finds the filters and streams of one VM by the ids of their contexts. The zero value is ready.
type Contexts struct {
	filters []*Filter
	// streams is a hash table whose chains run through Stream.next. Ids are assigned in sequence, so the
	// chains are short, and a lookup costs much less than one in a Go map does in WebAssembly.
	streams [4096]*Stream
}

// AddFilter returns the filter of a new plugin context. It must be configured before anything else.
func (c *Contexts) AddFilter(host proxywasm.Host, id uint32) *Filter {
	f := &Filter{filterHost: filterHost{host: host, id: id}}
	c.filters = append(c.filters, f)
	return f
}

// Filter returns the filter with that id, or nil.
func (c *Contexts) Filter(id uint32) *Filter {
	for _, f := range c.filters {
		if f.id == id {
			return f
		}
	}
	return nil
}

// OpenStream starts a stream under a plugin. It returns false if there is none, as for a plugin's own context.
func (c *Contexts) OpenStream(id, plugin uint32) bool {
	f := c.Filter(plugin)
	if f == nil {
		return false
	}
	s := f.newStream(id)
	chain := &c.streams[id%uint32(len(c.streams))]
	s.next = *chain
	*chain = s
	return true
}

// findLink returns the pointer that leads to the stream with that id, or the nil one at the end of its chain.
func (c *Contexts) findLink(id uint32) **Stream {
	link := &c.streams[id%uint32(len(c.streams))]
	for *link != nil && (*link).id != id {
		link = &(*link).next
	}
	return link
}

// Stream returns the stream with that id, or nil.
func (c *Contexts) Stream(id uint32) *Stream { return *c.findLink(id) }

// Delete ends a context, and reports whether it was a stream's.
func (c *Contexts) Delete(id uint32) (wasStream bool) {
	link := c.findLink(id)
	s := *link
	if s == nil {
		c.deleteFilter(id)
		return false
	}
	*link = s.next
	s.onDelete()
	return true
}

func (c *Contexts) deleteFilter(id uint32) {
	if ended := c.Filter(id); ended != nil {
		c.filters = slices.DeleteFunc(c.filters, func(f *Filter) bool { return f == ended })
		ended.onDelete()
	}
}

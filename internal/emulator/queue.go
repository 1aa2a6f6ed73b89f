package emulator

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// A queue is a shared queue. It notifies the plugin that registered its name last.
type queue struct {
	name  string
	owner *plugin
	items []string
}

func (v *VM) getQueue(id uint32) *queue {
	if i := int(id) - 1; i >= 0 && i < len(v.proxy.queues) {
		return v.proxy.queues[i]
	}
	return nil
}

func (v *VM) RegisterQueue(name string) (uint32, proxywasm.Status) {
	p := v.proxy
	i := slices.IndexFunc(p.queues, func(q *queue) bool { return q.name == name })
	if i < 0 {
		i = len(p.queues)
		p.queues = append(p.queues, &queue{name: name})
	}
	p.queues[i].owner = v.effective.plugin
	return uint32(i + 1), proxywasm.OK
}

func (v *VM) Enqueue(id uint32, item []byte) proxywasm.Status {
	q := v.getQueue(id)
	switch {
	case v.shouldFail("proxy_enqueue_shared_queue"):
		return proxywasm.InternalFailure
	case q == nil:
		return proxywasm.NotFound
	}
	q.items = append(q.items, string(item))
	owner := q.owner
	v.proxy.config.Clock.After(0, func() {
		if owner.isAlive() {
			owner.vm.call(owner.scope, OnQueueReady, Args{Number: int(id)})
		}
	})
	return proxywasm.OK
}

func (v *VM) Dequeue(id uint32) ([]byte, proxywasm.Status) {
	q := v.getQueue(id)
	switch {
	case q == nil:
		return nil, proxywasm.NotFound
	case len(q.items) == 0:
		return nil, proxywasm.Empty
	}
	item := q.items[0]
	q.items = q.items[1:]
	return v.copyResult([]byte(item))
}

package classify

import (
	"net/netip"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// ClientAddress is the address of a call's client. Call.Begin reads it lazily, since that takes an ABI call.
type ClientAddress struct {
	// IP is the zero address for a client that has none, such as one on a Unix socket.
	IP netip.Addr
	// properties is the source of IP. It is nil once IP is set.
	properties Properties
	scratch    *[]string
}

// loadIP returns IP, and reads it from properties on first use.
func (a *ClientAddress) loadIP() netip.Addr {
	if a.properties == nil {
		return a.IP
	}
	*a.scratch, _ = a.properties.AppendProperty((*a.scratch)[:0], policy.AddressProperty)
	a.properties = nil
	for _, text := range *a.scratch {
		text = text[:max(strings.LastIndexByte(text, ':'), 0)] // without the port
		if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
			text, _, _ = strings.Cut(strings.TrimSuffix(inner, "]"), "%") // netip would intern the zone permanently
		}
		ip, _ := netip.ParseAddr(text)
		a.IP = ip.Unmap()
	}
	return a.IP
}

// appendNetwork appends the address, or its /64 in IPv6, where one client has many addresses.
func (a *ClientAddress) appendNetwork(input []byte) []byte {
	ip := a.loadIP()
	bytes := ip.As16()
	if ip.Is6() {
		clear(bytes[8:])
	}
	return append(input, bytes[:]...)
}

func (a *ClientAddress) computeDigest(h *Hasher) Digest {
	h.input = a.appendNetwork(append(h.input[:0], policy.AddressLabel...))
	return h.hashInput(policy.AddressLabel)
}

// AddressLabel returns the label of the client's address.
func (c *Call) AddressLabel() Label {
	return c.attributes.address.computeDigest(&c.Classifier.hasher).Label
}

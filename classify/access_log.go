package classify

import "github.com/mcplimit/mcplimit/policy"

// This file has the accessors for the access log, which records all of a call's candidates together.

// AppendLabels appends the labels of all the request's values for id, separated by commas.
func (c *Call) AppendLabels(dst []byte, id *policy.Identity) []byte {
	entry := &c.attributes.identities.entries[id.Index]
	for i := range entry.count {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = entry.values[i].Label.Append(dst)
	}
	return dst
}

// Verbs returns the request's HTTP method, and then its method overrides.
func (c *Call) Verbs() []string { return c.verbs }

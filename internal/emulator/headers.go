package emulator

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

var le = binary.LittleEndian

// Headers are names and values in order. A name may repeat.
type Headers [][2]string

// Get returns the first value of a name, or "".
func (h Headers) Get(name string) string {
	if i := slices.IndexFunc(h, matchName(name)); i >= 0 {
		return h[i][1]
	}
	return ""
}

// Without returns a copy that lacks a name.
func (h Headers) Without(name string) Headers {
	return slices.DeleteFunc(slices.Clone(h), matchName(name))
}

func matchName(name string) func([2]string) bool {
	return func(pair [2]string) bool { return strings.EqualFold(pair[0], name) }
}

// encode returns the ABI's encoding: a count, the two sizes of each pair, then the NUL-terminated names and values.
func (h Headers) encode() []byte {
	encoded := le.AppendUint32(make([]byte, 0, 256), uint32(len(h)))
	for _, pair := range h {
		encoded = le.AppendUint32(le.AppendUint32(encoded, uint32(len(pair[0]))), uint32(len(pair[1])))
	}
	for _, pair := range h {
		for _, text := range pair {
			encoded = append(append(encoded, text...), 0)
		}
	}
	return encoded
}

// getHeaderMap returns the header map that a host call names, or nil if the running callback has no access to it.
func (v *VM) getHeaderMap(kind proxywasm.HeaderMap) *Headers {
	switch s := v.effective; {
	case kind == proxywasm.RequestHeaders && s.filter != nil:
		return s.filter.headers
	case kind == proxywasm.ResponseHeaders && s.filter != nil:
		return s.filter.responseHeaders
	case kind == proxywasm.CalloutHeaders && s.plugin.calloutResponse != nil:
		return &s.plugin.calloutResponse.Headers
	}
	return nil
}

func (v *VM) HeaderPairs(from proxywasm.HeaderMap) ([]byte, proxywasm.Status) {
	if v.shouldFail("proxy_get_header_map_pairs") {
		return nil, proxywasm.InternalFailure
	}
	if headers := v.getHeaderMap(from); headers != nil && len(*headers) > 0 {
		return v.copyResult(headers.encode())
	}
	return nil, proxywasm.OK
}

func (v *VM) Header(from proxywasm.HeaderMap, name string) ([]byte, proxywasm.Status) {
	headers := v.getHeaderMap(from)
	if headers == nil {
		return nil, proxywasm.BadArgument
	}
	i := slices.IndexFunc(*headers, matchName(name))
	if i < 0 {
		return nil, proxywasm.NotFound
	}
	return v.copyResult([]byte((*headers)[i][1]))
}

func (v *VM) ReplaceHeader(in proxywasm.HeaderMap, name, value string) proxywasm.Status {
	headers := v.getHeaderMap(in)
	if headers == nil {
		return proxywasm.BadArgument
	}
	*headers = append(headers.Without(name), [2]string{strings.ToLower(name), strings.Clone(value)})
	return proxywasm.OK
}

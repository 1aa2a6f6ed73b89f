package emulator

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

func (v *VM) SetProperty(name string, value []byte) proxywasm.Status {
	if v.effective.filter == nil {
		return proxywasm.NotFound
	}
	v.effective.filter.stream.FilterState["wasm."+name] = string(value)
	return proxywasm.OK
}

func (v *VM) Property(path string) ([]byte, proxywasm.Status) {
	if v.effective.filter == nil {
		return nil, proxywasm.NotFound
	}
	value, found := v.effective.filter.stream.getProperty(strings.Split(strings.TrimSuffix(path, "\x00"), "\x00"))
	if !found {
		return nil, proxywasm.NotFound
	}
	encoded, ok := v.encodeValue(value)
	if !ok {
		return nil, proxywasm.SerializationFailure
	}
	return v.copyResult(encoded)
}

func (s *Stream) getProperty(path []string) (value any, found bool) {
	switch name := strings.Join(path, "/"); {
	case name == "source/address":
		return s.request.Address, s.request.Address != ""
	case name == "connection/uri_san_peer_certificate":
		return s.request.Peer, s.request.Peer != ""
	case name == "response/code_details" && s.Response != nil:
		return s.getResponseDetails(), true
	case name == "metadata":
		return string(appendProtoEntries(nil, s.metadata, appendProtoStruct)), true
	case strings.HasPrefix(name, "metadata/filter_metadata"):
		value = s.metadata
		found = true
		for _, key := range path[2:] {
			object, _ := value.(map[string]any)
			if value, found = object[key]; !found {
				break
			}
		}
		return value, found
	case path[0] == "filter_state" && len(path) == 2:
		value, found = s.FilterState[path[1]]
	default:
		value, found = s.FilterState["wasm."+name]
	}
	return value, found
}

func (s *Stream) getResponseDetails() string {
	switch {
	case s.upstreamReset:
		return "upstream_reset_after_response_started{remote_reset}"
	case s.Response.Local:
		return "local_reply"
	default:
		return "via_upstream"
	}
}

// encodeValue serialises a JSON value as Envoy does, with no type tag. A null at any depth fails, and a map's keys are
// in random order.
func (v *VM) encodeValue(value any) (encoded []byte, ok bool) {
	var pairs Headers
	switch value := value.(type) {
	case string:
		return []byte(value), true
	case float64:
		return le.AppendUint64(nil, math.Float64bits(value)), true
	case bool:
		if value {
			return []byte{1}, true
		}
		return []byte{0}, true
	case []any:
		for _, element := range value {
			if encoded, ok = v.encodeValue(element); !ok {
				return nil, false
			}
			pairs = append(pairs, [2]string{string(encoded), ""})
		}
	case map[string]any:
		keys := slices.Sorted(maps.Keys(value))
		v.proxy.random.Shuffle(len(keys), reflect.Swapper(keys))
		for _, key := range keys {
			if encoded, ok = v.encodeValue(value[key]); !ok {
				return nil, false
			}
			pairs = append(pairs, [2]string{key, string(encoded)})
		}
	default:
		return nil, false
	}
	return pairs.encode(), true
}

package explain

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/policy"
)

// HTTPRequest is a request as it would be given to curl.
type HTTPRequest struct {
	Verb    string // empty: POST with a body, else GET
	URL     string // may be a bare path
	User    string // NAME:PASSWORD for Basic authentication
	Headers emulator.Headers
	Body    string
	HasBody bool // also true of an empty one
}

// urlParts keeps the path as it was typed. net/url would normalize or reject it.
var urlParts = regexp.MustCompile(`(?s)^(?:\w+://)?(?:([^/?#]*)@)?([^/?#]*)/?([^#]*)`)

// IsHeaderName reports whether a client could send a header of this name.
func IsHeaderName(name string) bool { return name != "" && !strings.ContainsAny(name, " \t\r\n:") }

// BuildEnvoyHeaders returns the headers as Envoy would pass them to the filter.
func (r HTTPRequest) BuildEnvoyHeaders() emulator.Headers {
	parts := urlParts.FindStringSubmatch(r.URL)
	host := cmp.Or(parts[2], "localhost")
	var headers emulator.Headers
	for _, header := range r.Headers {
		if name, value := strings.ToLower(header[0]), strings.TrimSpace(header[1]); name == "host" {
			host = value
		} else if value != "" {
			headers = append(headers, [2]string{name, value})
		}
	}
	if user := cmp.Or(r.User, policy.PercentDecode(parts[1])); user != "" && headers.Get("authorization") == "" {
		if !strings.Contains(user, ":") {
			user += ":"
		}
		basic := "Basic " + base64.StdEncoding.EncodeToString([]byte(user))
		headers = append(headers, [2]string{"authorization", basic})
	}
	verb := "GET"
	if r.HasBody {
		verb = "POST"
	}
	if r.HasBody && headers.Get("content-length") == "" && headers.Get("transfer-encoding") == "" {
		headers = append(headers, [2]string{"content-length", strconv.Itoa(len(r.Body))})
	}
	pseudo := emulator.Headers{{":method", cmp.Or(r.Verb, verb)}, {":authority", host}, {":path", "/" + parts[3]}}
	return append(pseudo, headers...)
}

// Attributes are the properties that Envoy has of a request besides its headers and body.
type Attributes struct {
	IP netip.Addr
	// Claims are those of a verified token, and Metadata is dynamic metadata by filter name. Both hold JSON values.
	Claims, Metadata map[string]any
	Peer             string
}

// CheckMetadata returns an error for metadata that is not under a filter's name, or that Claims would overwrite.
func (a Attributes) CheckMetadata() error {
	if len(a.Claims) > 0 && a.Metadata[policy.JWTFilter] != nil {
		return fmt.Errorf("that of %s holds the claims, which are given already", policy.JWTFilter)
	}
	for _, filter := range slices.Sorted(maps.Keys(a.Metadata)) {
		if _, isObject := a.Metadata[filter].(map[string]any); !isObject {
			return fmt.Errorf(`name the filter that sets it, as in {"envoy.filters.http.ext_authz": {%q: ...}}`, filter)
		}
	}
	return nil
}

// NewRequest returns a request with these attributes and no headers.
func (a Attributes) NewRequest(p *policy.Policy) emulator.Request {
	metadata := map[string]any{}
	maps.Copy(metadata, a.Metadata)
	if len(a.Claims) > 0 {
		metadata[policy.JWTFilter] = map[string]any{p.JWTKeys[0]: a.Claims}
	}
	return emulator.Request{
		Address: netip.AddrPortFrom(a.IP, 1).String(),
		Peer:    a.Peer,
		Auth:    emulator.AuthResult{Metadata: metadata},
	}
}

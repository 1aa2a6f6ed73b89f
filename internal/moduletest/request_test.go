package moduletest

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// A request is a value: each method returns a changed copy.
type request struct {
	emulator.Request
	body               string
	chunkSize          int  // the size of the body's chunks in bytes; 0 for one chunk
	hasTrailers        bool // the request ends with trailers
	endsWithEmptyChunk bool // the request ends with an empty chunk, as on HTTP/1
}

// newRequest is a request without a body, from an anonymous client.
func newRequest(verb, path string) request {
	return request{
		Address: "192.0.2.1:40000",
		Headers: emulator.Headers{{":authority", "example.com"}, {":path", path}, {":method", verb}},
	}
}

func newPost(body string) request {
	r := newRequest("POST", "/mcp").withHeader("content-type", "application/json")
	r.body = body
	return r
}

func newRPC(method string) request {
	return newPost(`{"jsonrpc":"2.0","id":1,"method":"` + method + `"}`)
}

func newNotification(method string) request {
	return newPost(`{"jsonrpc":"2.0","method":"` + method + `"}`)
}

func newRPCWithParams(method, params string) request {
	return newPost(`{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`)
}

func newToolCall(tool string) request {
	return newRPCWithParams("tools/call", `{"name":"`+tool+`","arguments":{}}`)
}

// newLargeToolCall is a call whose tool is named last, after about size bytes of arguments.
func newLargeToolCall(tool string, size int) request {
	const record = `{"name":"decoy","text":"a \"quoted\" }] brace \\","n":[1,-2.5e3,true,null]},`
	return newRPCWithParams("tools/call", `{"arguments":{"rows":[`+strings.Repeat(record, size/len(record))+`0]},"name":"`+tool+`"}`).withChunkSize(16 << 10)
}

// newBatch joins messages and numbers their ids from 1.
func newBatch(messages ...request) request {
	bodies := make([]string, len(messages))
	for i, message := range messages {
		bodies[i] = message.withID(fmt.Sprint(i + 1)).body
	}
	return newPost("[" + strings.Join(bodies, ",") + "]")
}

func newRepeatedBatch(n int, r request) request { return newBatch(slices.Repeat([]request{r}, n)...) }

func (r request) withID(literal string) request {
	r.body = strings.Replace(r.body, `"id":1`, `"id":`+literal, 1)
	return r
}

// withExtraHeader adds a header, even one that is there already.
func (r request) withExtraHeader(name, value string) request {
	r.Headers = append(slices.Clip(r.Headers), [2]string{name, value})
	return r
}

func (r request) withHeader(name, value string) request {
	r.Headers = r.Headers.Without(name)
	return r.withExtraHeader(name, value)
}

func (r request) withPath(path string) request { return r.withHeader(":path", path) }

func (r request) withHost(host string) request { return r.withHeader(":authority", host) }

func (r request) withKey(secret string) request {
	return r.withHeader("authorization", "Bearer "+secret)
}

func (r request) withAddress(ip string) request {
	r.Address = net.JoinHostPort(ip, "40000")
	return r
}

func (r request) withChunkSize(chunk int) request {
	r.chunkSize = chunk
	return r
}

// withMetadata makes the auth filter set a JSON object as the dynamic metadata of filter.
func (r request) withMetadata(filter, object string) request {
	var value any
	if err := json.Unmarshal([]byte(object), &value); err != nil {
		panic(err)
	}
	r.Auth.Metadata = map[string]any{"envoy.filters.http." + filter: value}
	return r
}

func (r request) withClaims(object string) request {
	return r.withMetadata("jwt_authn", `{"payload":`+object+`}`)
}

func (r request) withUser(sub string) request { return r.withClaims(`{"sub":"` + sub + `"}`) }

func (r request) withExtAuthz(object string) request { return r.withMetadata("ext_authz", object) }

// withAuthDenied makes the auth filter respond with 401.
func (r request) withAuthDenied() request {
	r.Auth.DenyStatus = 401
	return r
}

// listFramings returns the request chunked and ended in each way that an HTTP codec might.
func (r request) listFramings() (all []request) {
	sizes := []int{0, 1, 2, 7, len(r.body) - 1}
	if len(r.body) > 4<<10 {
		sizes = []int{0, 4099}
	}
	for _, size := range sizes {
		late, trailed := r.withChunkSize(size), r.withChunkSize(size)
		late.endsWithEmptyChunk, trailed.hasTrailers = true, true
		all = append(all, r.withChunkSize(size), late, trailed)
	}
	return all
}

func (r request) String() string {
	return fmt.Sprintf("%q from %s, chunkSize=%d hasTrailers=%t endsWithEmptyChunk=%t: %.200q", r.Headers, r.Address, r.chunkSize, r.hasTrailers, r.endsWithEmptyChunk, r.body)
}

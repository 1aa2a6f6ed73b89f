package jsonrpc

import (
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/policy"
)

// Message is what a limiter needs to know of a JSON-RPC message.
type Message struct {
	Kind policy.MessageKind
	// ID is the id's JSON as the client wrote it, or empty if it is absent or null.
	ID string
	// Method is empty for a response.
	Method string
	// Name is the tool, prompt or resource URI of the three methods that have one.
	Name string
	// params is the pruned JSON of the params. Without a projection, it lacks the content of long objects.
	params rawJSON
}

// IsBatch reports whether the body is an array.
func (s *Scanner) IsBatch() bool { return len(s.pruned) > 0 && s.pruned[0] == '[' }

// AppendMessages appends the messages of a complete body. Their strings are valid until Reset. It rejects a body that
// servers would parse differently, since a call must be charged as what the server runs. For the body {} it appends
// the zero Message.
func (s *Scanner) AppendMessages(messages []Message) ([]Message, *badrequest.Error) {
	if s.phase == beforeBody {
		return messages, badrequest.New(badrequest.Malformed, "The body is empty. Send a JSON-RPC message.")
	}
	if !s.IsComplete() {
		return messages, badrequest.New(badrequest.Malformed, "The body ends before its JSON does.")
	}
	pruned := s.prunedText()
	if !gjson.Valid(pruned) {
		return messages, badrequest.New(badrequest.Malformed, "The body is not valid JSON.")
	}
	if s.IsBatch() {
		return s.readBatch(messages)
	}
	messages = append(messages, Message{})
	// An empty object can run nothing, and some clients send one to get the server's OAuth challenge. A projection
	// never drops an object's last member, so no other body is pruned to this.
	if pruned == "{}" {
		return messages, nil
	}
	return messages, s.readMessage(&messages[len(messages)-1], rawJSON(pruned))
}

func (s *Scanner) readBatch(messages []Message) ([]Message, *badrequest.Error) {
	rest := rawJSON(s.prunedText()).contents()
	if rest == "" {
		return messages, badrequest.New(badrequest.Invalid, "The batch is empty.")
	}
	for count := 0; rest != ""; count++ {
		if count == MaxBatch {
			return messages, badrequest.New(badrequest.BatchTooLarge,
				fmt.Sprintf("The batch has more than %d messages.", MaxBatch))
		}
		var item rawJSON
		item, rest = cutItem(rest)
		messages = append(messages, Message{})
		if err := s.readMessage(&messages[len(messages)-1], item); err != nil {
			return messages, err
		}
	}
	return messages, nil
}

// ID returns the id for the error response to a rejected body. It is empty unless the body is one message with exactly
// one id, which was read completely.
func (s *Scanner) ID() (id string) {
	if s.IsBatch() {
		return ""
	}
	pruned := string(s.pruned)
	for key, value := range gjson.Parse(pruned).All() {
		if key.Str != "id" {
			continue
		}
		truncated := value.Type == gjson.Number && value.Index+len(value.Raw) == len(pruned)
		if id != "" || truncated || !gjson.Valid(value.Raw) || checkID(rawJSON(value.Raw)) != nil {
			return ""
		}
		id = value.Raw
	}
	return strings.TrimPrefix(id, "null")
}

// The keys that determine a message's kind and name, at its top level and in its params. WordPress's MCP adapter runs
// params.params instead of params, so that key is included.
var (
	messageKeys = []key{newKey("method"), newKey("id"), newKey("params")}
	paramsKeys  = []key{newKey("name"), newKey("uri"), newKey("params")}
)

func (s *Scanner) readMessage(m *Message, message rawJSON) (err *badrequest.Error) {
	if !message.isObject() {
		return badrequest.New(badrequest.Invalid, "Each message of a batch must be an object.")
	}
	var topLevel, inParams [3]rawJSON
	if err := findMembers(message, messageKeys, topLevel[:]); err != nil {
		return err
	}
	method, id, params := topLevel[0], topLevel[1], topLevel[2]
	if params.isObject() {
		if err := findMembers(params, paramsKeys, inParams[:]); err != nil {
			return err
		}
	}
	m.params = params
	name, uri, nestedParams := inParams[0], inParams[1], inParams[2]
	if err := checkID(id); err != nil {
		return err
	}
	m.Kind = policy.Notification
	if !id.isNull() {
		m.Kind = policy.Request
		m.ID = string(id)
	}
	if method == "" {
		m.Kind = policy.Response
		return checkResponse(message.decode())
	}
	m.Method, err = readString("method", method)
	switch {
	case err != nil:
		return err
	case m.Method == policy.CallTool || m.Method == policy.GetPrompt:
		return m.readName("name", name, params, nestedParams)
	case m.Method == policy.ReadResource:
		return m.readName("uri", uri, params, nestedParams)
	case m.Method == "":
		return badrequest.New(badrequest.Invalid, `"method" is empty.`)
	}
	return nil
}

func checkResponse(message gjson.Result) *badrequest.Error {
	if hasResultOrError(message) {
		return nil
	}
	return badrequest.New(badrequest.Invalid, `The message has no "method", "result" or "error".`)
}

func hasResultOrError(message gjson.Result) bool {
	return message.Get("result").Exists() || message.Get("error").Exists()
}

func (m *Message) readName(key string, value, params, nestedParams rawJSON) (err *badrequest.Error) {
	switch {
	case !params.isNull() && !params.isObject(): // some servers bind an array by position
		return badrequest.New(badrequest.Invalid, `"params" must be an object.`)
	case nestedParams != "":
		return badrequest.New(badrequest.Ambiguous,
			`"params" holds another "params", which some servers would run instead.`)
	case value != "":
		m.Name, err = readString(key, value)
	}
	return err
}

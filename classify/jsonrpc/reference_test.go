package jsonrpc_test

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

// parseReference is the reference implementation, on encoding/json. It has no length limits.
func parseReference(body []byte) (messages []jsonrpc.Message, ok bool) {
	body = bytes.TrimPrefix(body, []byte(bom))
	if !json.Valid(body) {
		return nil, false
	}
	items := []json.RawMessage{bytes.TrimSpace(body)}
	if string(bytes.Join(bytes.Fields(body), nil)) == "{}" {
		return []jsonrpc.Message{{}}, true
	}
	if items[0][0] == '[' {
		items = nil
		_ = json.Unmarshal(body, &items)
	}
	for _, item := range items {
		message, ok := referenceMessage(item)
		if !ok {
			return nil, false
		}
		messages = append(messages, message)
	}
	return messages, len(items) > 0 && len(items) <= jsonrpc.MaxBatch
}

func referenceMessage(raw json.RawMessage) (m jsonrpc.Message, ok bool) {
	top, ok := parseMembers(raw, "method", "id", "params")
	var params map[string]json.RawMessage
	if ok && bytes.HasPrefix(top["params"], []byte("{")) {
		params, ok = parseMembers(top["params"], "name", "uri", "params")
	}
	if m.Kind = policy.Notification; isPresent(top["id"]) {
		m.Kind, m.ID = policy.Request, string(top["id"])
		ok = ok && strings.Contains(`"-0123456789`, m.ID[:1]) && utf8.ValidString(m.ID)
	}
	if !ok || top["method"] == nil {
		m.Kind = policy.Response
		return m, ok && (top["result"] != nil || top["error"] != nil)
	}
	if m.Method, ok = decodeTrimmed(top["method"]); !ok || m.Method == "" {
		return m, false
	}
	key, named := map[string]string{"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}[m.Method]
	if named && params[key] != nil {
		m.Name, ok = decodeTrimmed(params[key])
	}
	return m, ok && (!named || params["params"] == nil && (params != nil || !isPresent(top["params"])))
}

func isPresent(raw json.RawMessage) bool { return raw != nil && string(raw) != "null" }

// parseMembers fails unless raw is an object in which no other key could be treated as one of significantKeys.
func parseMembers(raw json.RawMessage, significantKeys ...string) (map[string]json.RawMessage, bool) {
	decoder, found := json.NewDecoder(bytes.NewReader(raw)), map[string]json.RawMessage{}
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, false
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key := token.(string)
		looseKey, _, _ := strings.Cut(key, "\x00")
		looseKey = strings.NewReplacer("ı", "i", "İ", "i").Replace(looseKey) // as a Turkish locale folds them
		for _, significant := range significantKeys {
			if strings.ContainsRune(key, utf8.RuneError) || strings.EqualFold(looseKey, significant) && (key != significant || found[key] != nil) {
				return nil, false
			}
		}
		var value json.RawMessage
		_ = decoder.Decode(&value)
		found[key] = value
	}
	return found, true
}

func decodeTrimmed(raw json.RawMessage) (text string, ok bool) {
	ok = raw[0] == '"' && json.Unmarshal(raw, &text) == nil
	text = strings.TrimFunc(text, func(r rune) bool { return r < ' ' || r == '\uFEFF' || unicode.IsSpace(r) })
	return text, ok && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == utf8.RuneError })
}

// token is JSON's lexical grammar, with no check of the digits after \u or of a scalar's syntax.
var token = regexp.MustCompile(`^(?:[ \t\r\n]+|[][{}:,]|[-0-9tfn][-+.0-9eErualsn]*|"(?:[^"\\\x00-\x1f]|\\["\\/bfnrtu])*")`)

// withoutLongValues empties what a scanner need not fully validate: the long values inside a message or its params. It
// returns nil for a body that is not a sequence of JSON tokens.
func withoutLongValues(body []byte) (short []byte) {
	const longValue = 128
	body = bytes.TrimPrefix(body, []byte(bom))
	var opens []int // where each open bracket is in short
	var key []byte
	structural := 0 // how many of those belong to the batch, a message or its params
	for len(body) > 0 {
		next := token.Find(body)
		if next == nil {
			return nil
		}
		body = body[len(next):]
		switch next[0] {
		case '"':
			if key = next; len(next) > jsonrpc.MaxString {
				next = []byte(`""`)
			}
		case '{', '[':
			messageDepth := 1
			if len(opens) > 0 && short[opens[0]] == '[' {
				messageDepth = 2
			}
			var name string
			_ = json.Unmarshal(key, &name)
			if len(opens) < messageDepth || len(opens) == messageDepth && next[0] == '{' && name == "params" {
				structural++
			}
			opens = append(opens, len(short))
		case '}', ']':
			if len(opens) == 0 {
				return nil
			}
			open := opens[len(opens)-1]
			if opens = opens[:len(opens)-1]; len(opens) == structural && len(short)-open >= longValue {
				short, next = short[:open+1], []byte{short[open] + '}' - '{'}
			}
			structural = min(structural, len(opens))
		}
		short = append(short, next...)
	}
	return short
}

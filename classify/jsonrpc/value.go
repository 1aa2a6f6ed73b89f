package jsonrpc

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/classify/badrequest"
)

// Value is a part of a message that a Projection has kept. The zero value is one that is absent.
type Value struct {
	json rawJSON
	key  string // from the policy, so that an error quotes nothing of the request
}

// Params returns the message's params. Only a projection keeps the members of a long object among them.
func (m *Message) Params() Value { return Value{json: m.params, key: "params"} }

// The members of params that tie a message to another request.
const (
	taskKey      = "task"
	taskIDKey    = "taskId"
	requestIDKey = "requestId"
)

// AsksForTask reports whether some server could read the message as asking for a task, as in revision 2025-11-25.
func (m *Message) AsksForTask() bool {
	if !m.params.isObject() {
		return false
	}
	task, err := m.Params().Find(taskKey)
	return err != nil || !task.IsAbsent()
}

// TaskID returns the id of the task that a task method names.
func (m *Message) TaskID() (string, *badrequest.Error) {
	id, err := m.Params().Find(taskIDKey)
	if err != nil {
		return "", err
	}
	return id.Text()
}

// CancelledID returns the JSON of the id that a notifications/cancelled names, or "" if it names none.
func (m *Message) CancelledID() (string, *badrequest.Error) {
	id, err := m.Params().Find(requestIDKey)
	return string(id.json), err
}

// IsAbsent reports whether the value is missing or null.
func (v *Value) IsAbsent() bool { return v.json.isNull() }

// IsBool reports whether the value is true or false, without quotes.
func (v *Value) IsBool() bool { return v.json == "true" || v.json == "false" }

// Find returns the value at the path of keys. It rejects a path that servers could resolve differently.
func (v Value) Find(keys ...string) (_ Value, err *badrequest.Error) {
	for _, key := range keys {
		if v, err = v.findMember(key); err != nil {
			return Value{}, err
		}
	}
	return v, nil
}

func (v *Value) findMember(name string) (Value, *badrequest.Error) {
	var found [1]rawJSON
	var err *badrequest.Error
	switch {
	case v.json.isObject():
		err = findMembers(v.json, []key{newKey(name)}, found[:])
	// Some servers parse a string as JSON, and some bind an array by position. PHP writes an empty object as [].
	case (v.json.isString() || v.json.isArray()) && v.json.contents() != "":
		err = badrequest.New(badrequest.Ambiguous, fmt.Sprintf("%q must be an object.", v.key))
	}
	return Value{json: found[0], key: name}, err
}

// Text returns a string without the white space that some servers trim, or else a number or boolean as
// written. It is empty if the value is absent.
func (v *Value) Text() (string, *badrequest.Error) {
	switch {
	case v.json.isNull():
		return "", nil
	case v.json.isString():
		return readString(v.key, v.json)
	case v.json.isObject() || v.json.isArray():
		return "", badrequest.New(badrequest.Ambiguous,
			fmt.Sprintf("%q must be a string, a number or a boolean.", v.key))
	default:
		return string(v.json), nil
	}
}

// Amount reads a number that is not negative, in quotes or not. It is 0 if the value is absent.
func (v *Value) Amount() (float64, *badrequest.Error) {
	text, err := v.Text()
	if text == "" {
		return 0, err
	}
	amount, parseErr := strconv.ParseFloat(text, 64)
	// JavaScript's parseInt stops at the exponent, so it reads "5000e-3" as 5000 and not as 5.
	hasQuotedMinus := v.json.isString() && strings.Contains(text, "-")
	if parseErr != nil || hasQuotedMinus || amount < 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return 0, badrequest.New(badrequest.Invalid, fmt.Sprintf("%q must be a number, and not negative.", v.key))
	}
	return amount, nil
}

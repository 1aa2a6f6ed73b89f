package classify

import (
	"fmt"
	"slices"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

// argumentReader reads the tool arguments of a call's selected message. The zero value has no arguments.
//
// A method's bucket parameter is the bucket for which the argument is read, or nil.
type argumentReader struct {
	// message is nil unless the policy has a projection.
	message    *jsonrpc.Message
	isToolCall bool
	// wrapper is set if message calls its tool through a wrapper tool.
	wrapper *policy.Wrapper
	charset Charset
	// err is the first error in any of the call's messages.
	err *badrequest.Error
}

// ArgumentError returns the first error in the arguments that have been read, or nil.
func (c *Call) ArgumentError() *badrequest.Error { return c.attributes.arguments.err }

// Cost returns the selected message's cost in bucket, before any actual cost is known.
func (c *Call) Cost(bucket *policy.Bucket) uint32 {
	arguments := &c.attributes.arguments
	if bucket.ActualCost.Meta != "" {
		arguments.checkNoActualCost(bucket)
	}
	price := bucket.Price(c.Field(policy.FieldTool))
	if price.Argument == nil {
		return price.Cost
	}
	value := arguments.findArgument(price.Argument, bucket)
	amount, err := value.Amount()
	arguments.recordError(err, bucket)
	return price.CostFor(amount)
}

// recordError keeps err if it is the first, unless bucket is in shadow mode, which rejects nothing.
func (r *argumentReader) recordError(err *badrequest.Error, bucket *policy.Bucket) {
	if r.err == nil && (bucket == nil || !bucket.Shadow) {
		r.err = err
	}
}

// selectMessage selects m and returns the tool that it runs, or "" if it is not a tools/call.
// If m names a wrapper, that is the wrapped tool.
func (r *argumentReader) selectMessage(p *policy.Policy, m *jsonrpc.Message) (tool string) {
	r.message = m
	r.isToolCall = m.Method == policy.CallTool
	r.wrapper = nil
	if !r.isToolCall {
		return ""
	}
	wrapper := p.Wrapper(m.Name)
	if wrapper == nil {
		return m.Name
	}
	value, err := r.findDirect(wrapper.Name)
	r.recordError(err, nil)
	tool = r.readText(&value, nil)
	if tool == "" {
		return m.Name
	}
	if p.Wrapper(tool) != nil {
		err = badrequest.New(badrequest.Ambiguous, "The call wraps another wrapper. Name the tool itself.")
		r.recordError(err, nil)
	}
	r.wrapper = wrapper
	return tool
}

// findDirect finds an argument of the tool that the message names.
func (r *argumentReader) findDirect(path []string) (jsonrpc.Value, *badrequest.Error) {
	arguments, err := r.message.Params().Find("arguments")
	if err != nil {
		return arguments, err
	}
	return arguments.Find(path...)
}

// findWrapped finds an argument of the wrapped tool.
func (r *argumentReader) findWrapped(path []string) (jsonrpc.Value, *badrequest.Error) {
	wrapper := r.wrapper
	var arguments jsonrpc.Value
	for _, argumentsPath := range wrapper.ArgumentPaths {
		value, err := r.findDirect(argumentsPath)
		switch {
		case err != nil:
			return value, err
		case value.IsAbsent():
		case arguments.IsAbsent():
			arguments = value
		default:
			return jsonrpc.Value{}, badrequest.New(badrequest.Ambiguous,
				"The wrapped tool's arguments are in two places.")
		}
	}
	isWrapperArgument := slices.Equal(path, wrapper.Name) ||
		slices.ContainsFunc(wrapper.ArgumentPaths, func(argumentsPath []string) bool {
			return slices.Equal(argumentsPath, path[:1])
		})
	if wrapper.UsesDefaultPaths && !isWrapperArgument {
		if sibling, err := r.findDirect(path); err != nil || !sibling.IsAbsent() {
			return jsonrpc.Value{}, badrequest.New(badrequest.Ambiguous,
				fmt.Sprintf("%q stands beside the wrapped tool's name, and not among its arguments.", path[0]))
		}
	}
	return arguments.Find(path...)
}

// findArgument returns an absent value if the argument cannot be read.
func (r *argumentReader) findArgument(argument *policy.Argument, bucket *policy.Bucket) (value jsonrpc.Value) {
	var err *badrequest.Error
	if r.wrapper != nil {
		value, err = r.findWrapped(argument.Path)
	} else if r.isToolCall {
		value, err = r.findDirect(argument.Path)
	}
	r.recordError(err, bucket)
	return value
}

func (r *argumentReader) readText(value *jsonrpc.Value, bucket *policy.Bucket) string {
	text, err := value.Text()
	if err == nil {
		err = r.charset.checkName(text)
	}
	r.recordError(err, bucket)
	return text
}

// readCounterKey returns the canonical text by which a bucket counts per argument.
func (r *argumentReader) readCounterKey(argument *policy.Argument, bucket *policy.Bucket) string {
	value := r.findArgument(argument, bucket)
	return policy.CanonicalNumber(r.readText(&value, bucket))
}

func (r *argumentReader) matchesCondition(condition *policy.Condition, bucket *policy.Bucket) bool {
	value := r.findArgument(condition.Argument, bucket)
	text := r.readText(&value, bucket)
	// Servers differ on whether "false", 1 or "no" is true.
	if condition.OnBoolean && !value.IsAbsent() && !value.IsBool() {
		r.recordError(badrequest.New(badrequest.Ambiguous,
			fmt.Sprintf("%q must be true or false.", condition.Argument.Name)), bucket)
		return false
	}
	return text != "" && (condition.Patterns.Match(text) || condition.Patterns.Match(policy.CanonicalNumber(text)))
}

// checkNoActualCost rejects a message that sets its own actual cost, since some servers echo a request's _meta.
func (r *argumentReader) checkNoActualCost(bucket *policy.Bucket) {
	if r.message == nil {
		return
	}
	actualCost, err := r.message.Params().Find("_meta", bucket.ActualCost.Meta)
	if err == nil && !actualCost.IsAbsent() {
		err = badrequest.New(badrequest.Ambiguous,
			fmt.Sprintf("Only the server may set %q in _meta.", bucket.ActualCost.Meta))
	}
	r.recordError(err, bucket)
}

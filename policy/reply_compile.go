package policy

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

func (c *compiler) compileReplies() error {
	c.replies = map[string]*Reply{}
	for _, name := range sortedKeys(c.spec.Replies) {
		spec := c.spec.Replies[name]
		if isDisabled(spec.Enabled) {
			continue
		}
		reply, err := compileReply(Path{"replies", name}, name, spec)
		if err != nil {
			return err
		}
		c.replies[name] = reply
	}
	for _, name := range sortedKeys(c.replies) {
		if err := c.linkOtherwise(c.replies[name]); err != nil {
			return err
		}
	}
	return nil
}

// linkOtherwise sets the reply's Otherwise, if it needs one. A name that is not needed must still exist.
func (c *compiler) linkOtherwise(reply *Reply) error {
	name := c.spec.Replies[reply.Name].Otherwise
	fitsAll := !reply.IsInBand() && reply.Methods == nil
	if fitsAll && name == "" {
		return nil
	}
	at := Path{"replies", reply.Name, "otherwise"}
	otherwise, err := c.reply(at, cmp.Or(name, "http"))
	if err != nil || fitsAll {
		return err
	}
	for next := otherwise; next != nil; next = next.Otherwise {
		if next == reply {
			return at.errorf("leads back to %s; the last reply of a chain must fit any request, "+
				"so have no methods and no 2xx status", quote(reply.Name))
		}
	}
	reply.Otherwise = otherwise
	return nil
}

func (c *compiler) reply(at Path, name string) (*Reply, error) {
	if reply := c.replies[name]; reply != nil {
		return reply, nil
	}
	return nil, at.unknownValueError("reply", name, sortedKeys(c.replies))
}

func compileReply(at Path, name string, spec ReplySpec) (*Reply, error) {
	status := int(spec.Status)
	if status != 0 && (status < httpstatus.MinFinal || status > httpstatus.MaxFinal) {
		return nil, at.Key("status").errorf(
			"expected an HTTP status from %d to %d, not %d", httpstatus.MinFinal, httpstatus.MaxFinal, status)
	}
	reply := &Reply{Name: name, Status: status, Methods: newPatterns(spec.Methods)}
	for _, headerName := range sortedKeys(spec.Headers) {
		value := string(spec.Headers[headerName])
		header, err := compileHeader(at.Key("headers", headerName), headerName, value, replyVariables)
		if err != nil {
			return nil, err
		}
		reply.Headers = append(reply.Headers, header)
	}
	if spec.Body != "" {
		body, err := reply.compileTemplate(at.Key("body"), gjson.Parse(string(spec.Body)))
		if err != nil {
			return nil, err
		}
		reply.Body = body
	}
	return reply, checkName(at, name)
}

// framingHeaders control how a response is transferred, which Envoy decides.
var framingHeaders = []string{"content-length", "transfer-encoding", "connection"}

func compileHeader(at Path, name, value string, variables []Variable) (HeaderTemplate, error) {
	lower := strings.ToLower(name)
	if !isHeaderName(name) || slices.Contains(framingHeaders, lower) {
		return HeaderTemplate{}, at.errorf("%s is not a header that a reply can set", quote(name))
	}
	if strings.ContainsFunc(value, unicode.IsControl) {
		return HeaderTemplate{}, at.errorf("a header's value cannot hold a control character")
	}
	text, err := compileText(at, value, variables)
	return HeaderTemplate{Name: lower, Value: text}, err
}

// compileTemplate compiles a value of the reply's body, and sets UsesID if the value has ${id}.
func (r *Reply) compileTemplate(at Path, node gjson.Result) (*Template, error) {
	if node.Type == gjson.String && strings.Contains(node.Str, "${") {
		text, err := compileText(at, node.Str, replyVariables)
		r.UsesID = r.UsesID || slices.Contains(text, TextSegment{Variable: VarID})
		return &Template{Text: text}, err
	}
	// Envoy and Istio keep a policy's numbers as doubles, so -32603 may arrive as -3.2603e+04. Clients
	// reject that as an error code, so a whole number is written out again.
	if node.Type == gjson.Number && node.Num == math.Trunc(node.Num) && math.Abs(node.Num) < 1<<53 {
		return &Template{Literal: strconv.FormatInt(int64(node.Num), 10)}, nil
	}
	if node.Type != gjson.JSON {
		return &Template{Literal: node.Raw}, nil
	}
	template := &Template{Brackets: "{}"}
	if node.IsArray() {
		template.Brackets = "[]"
	}
	for key, value := range node.All() {
		item, err := r.compileTemplate(at.Key(key.String()), value)
		if err != nil {
			return nil, err
		}
		if node.IsObject() {
			item.Key = key.Raw + ":"
		}
		template.Items = append(template.Items, item)
	}
	return template, nil
}

func compileText(at Path, source string, variables []Variable) (text Text, err error) {
	for source != "" {
		literal, rest, opened := strings.Cut(source, "${")
		if literal != "" {
			text = append(text, TextSegment{Literal: literal})
		}
		if !opened {
			break
		}
		name, rest, closed := strings.Cut(rest, "}")
		if !closed {
			return nil, at.errorf("${ is never closed")
		}
		variable, err := findVariable(at, name, variables)
		if err != nil {
			return nil, err
		}
		text = append(text, TextSegment{Variable: variable})
		source = rest
	}
	return text, nil
}

func findVariable(at Path, name string, allowed []Variable) (Variable, error) {
	var names []string
	for _, variable := range allowed {
		if variableNames[variable] == name {
			return variable, nil
		}
		names = append(names, variableNames[variable])
	}
	return NoVariable, at.unknownValueError("variable", name, names)
}

package reply

import (
	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/policy"
)

// AppendText appends text with its variables replaced, unescaped, and reports whether each of them had a value.
func (v *Values) AppendText(dst []byte, text policy.Text) (_ []byte, complete bool) {
	complete = true
	for i := range text {
		segment := &text[i]
		switch {
		case segment.Variable == policy.NoVariable:
			dst = append(dst, segment.Literal...)
		case segment.Variable == policy.VarID && v.id != "" && v.id[0] == '"':
			dst = append(dst, gjson.Parse(v.id).Str...)
		default:
			var kind valueKind
			dst, kind = v.appendVariable(dst, segment.Variable)
			complete = complete && kind != absentValue
		}
	}
	return dst, complete
}

func (v *Values) appendBody(dst []byte, reply *policy.Reply) []byte {
	if reply.Body == nil {
		return dst
	}
	return v.appendJSON(dst, reply.Body)
}

// appendJSON appends a template's value. A string that is one variable keeps that variable's JSON type, and is
// omitted if the variable has no value.
func (v *Values) appendJSON(dst []byte, t *policy.Template) []byte {
	switch {
	case t.Literal != "":
		return append(dst, t.Literal...)
	case len(t.Text) == 1:
		withValue, kind := v.appendVariable(dst, t.Text[0].Variable)
		if kind == stringValue {
			return gjson.AppendJSONString(dst, string(withValue[len(dst):]))
		}
		return withValue
	case t.Text != nil:
		withText, _ := v.AppendText(dst, t.Text)
		return gjson.AppendJSONString(dst, string(withText[len(dst):]))
	}
	dst = append(dst, t.Brackets[0])
	emptyLength := len(dst)
	for _, item := range t.Items {
		withKey := dst
		if len(dst) > emptyLength {
			withKey = append(withKey, ',')
		}
		withKey = append(withKey, item.Key...)
		if withValue := v.appendJSON(withKey, item); len(withValue) > len(withKey) {
			dst = withValue
		}
	}
	return append(dst, t.Brackets[1])
}

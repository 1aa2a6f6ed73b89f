// Package pretty replaces github.com/tidwall/pretty in the WebAssembly module.
//
// gjson links that package for the modifiers @pretty and @ugly, which the module does not use. It would bring in
// encoding/json, which is too large for the module. In the module, both modifiers leave the text as it is.
package pretty

// Options has the fields that gjson sets.
type Options struct {
	Width    int
	Prefix   string
	Indent   string
	SortKeys bool
}

// DefaultOptions is what gjson copies before it sets the fields.
var DefaultOptions = &Options{}

// Pretty returns json unchanged.
func Pretty(json []byte) []byte { return json }

// PrettyOptions returns json unchanged.
func PrettyOptions(json []byte, _ *Options) []byte { return json }

// Ugly returns json unchanged.
func Ugly(json []byte) []byte { return json }

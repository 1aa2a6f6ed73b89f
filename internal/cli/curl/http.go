package curl

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/input"
)

// httpFlags are curl's flags for the HTTP request itself.
type httpFlags struct {
	verb, user string
	headers    []string
	data       []dataFlag
}

type dataFlag struct{ flag, text string }

func (c *httpFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&c.verb, "request", "X", "", "the `VERB` (default: POST with a body, else GET)")
	flags.StringArrayVarP(&c.headers, "header", "H", nil, "a header, as `'NAME: VALUE'`; repeat for more")
	flags.StringVarP(&c.user, "user", "u", "", "`NAME:PASSWORD` for Basic authentication")
	addDataFlag := func(flag, short, usage string) {
		flags.FuncP(flag, short, usage, func(text string) error {
			c.data = append(c.data, dataFlag{flag, text})
			return nil
		})
	}
	addDataFlag("data", "d", "the `BODY`, or @FILE without its line breaks")
	addDataFlag("data-binary", "", "the `BODY`, or @FILE as it is")
	addDataFlag("data-raw", "", "the `BODY`, even if it begins with @")
	addDataFlag(jsonBodyFlag, "", "")
	flags.Lookup(jsonBodyFlag).Hidden = true

	// These change nothing that the limiter sees, and let a curl command be pasted as it is.
	for flag, short := range map[string]string{
		"silent": "s", "show-error": "S", "include": "i", "verbose": "v", "no-buffer": "N", "insecure": "k",
		"location": "L", "fail": "f", "fail-with-body": "", "compressed": "", "path-as-is": "",
	} {
		flags.BoolP(flag, short, false, "")
		flags.Lookup(flag).Hidden = true
	}
}

// jsonBodyFlag is the internal name of curl's --json BODY, since --json alone asks for JSON output.
const jsonBodyFlag = "json-body"

var jsonBodyPattern = regexp.MustCompile(`^[\s\x{FEFF}]*[{\[@]`)

// RenameJSONFlag rewrites each --json in args that is followed by a body, and so is curl's flag, to --json-body.
func RenameJSONFlag(root *cobra.Command, args []string) []string {
	if cmd, _, err := root.Find(args); err != nil || cmd.Flag(jsonBodyFlag) == nil {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if flag == "--json" && jsonBodyPattern.MatchString(value) {
			args[i] = "--" + jsonBodyFlag + strings.TrimPrefix(arg, flag)
		}
	}
	return args
}

// buildRequest returns the request as Envoy would pass it to the filter.
func (c *httpFlags) buildRequest(files *input.Reader, url string) ([]classify.Header, []byte, error) {
	body, err := c.readBody(files)
	if err != nil {
		return nil, nil, err
	}
	message := explain.HTTPRequest{Verb: c.verb, URL: url, User: c.user, Body: string(body), HasBody: len(c.data) > 0}
	for i, line := range c.headers {
		name, value, found := strings.Cut(line, ":")
		if !found || !explain.IsHeaderName(name) {
			// The error omits the text, since it may be a credential.
			return nil, nil, cmdline.UsageErrorf("header %d is not of the form 'NAME: VALUE'", i+1)
		}
		if strings.EqualFold(name, "host") && message.Headers.Get("host") != "" {
			return nil, nil, cmdline.UsageErrorf("the header Host is given twice, and takes one value")
		}
		message.Headers = append(message.Headers, classify.Header{name, value})
	}
	return message.BuildEnvoyHeaders(), body, nil
}

func (c *httpFlags) readBody(files *input.Reader) (body []byte, err error) {
	for i, data := range c.data {
		part := []byte(data.text)
		if file, isFile := strings.CutPrefix(data.text, "@"); isFile && data.flag != "data-raw" {
			if part, err = files.ReadFile(file); err != nil {
				return nil, err
			}
			if data.flag == "data" {
				part = bytes.ReplaceAll(bytes.ReplaceAll(part, []byte("\r"), nil), []byte("\n"), nil)
			}
		}
		if i > 0 && data.flag != jsonBodyFlag {
			body = append(body, '&')
		}
		body = append(body, part...)
	}
	return body, nil
}

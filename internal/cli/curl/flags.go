// Package curl builds a request from curl's flags, for `mcplimit explain` and `mcplimit usage`.
package curl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/policy"
)

// Flags describe one request: curl's flags, and the attributes that Envoy would add.
type Flags struct {
	http                       httpFlags
	ip, claims, metadata, peer string
}

// AddTo registers the flags.
func (f *Flags) AddTo(flags *pflag.FlagSet) {
	f.http.addFlags(flags)
	flags.StringVar(&f.ip, "ip", "127.0.0.1", "the client's `ADDRESS`")
	flags.StringVar(&f.claims, "claims", "", "the verified token's claims, as `JSON` or @FILE")
	flags.StringVar(&f.metadata, "metadata", "",
		"auth filters' metadata, as `JSON` or @FILE: {\"envoy.filters.http.ext_authz\": {\"account\": \"a\"}}")
	flags.StringVar(&f.peer, "peer", "", "the `URI` in the client's mTLS certificate")
}

// ExpectArgs is cmdline.ExpectArgs for a command that has Flags.
func ExpectArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		// The error omits an extra argument, since it is often the credential of a header that lacks its quotes.
		if len(args) > len(names) {
			return cmdline.UsageErrorf(
				"there is an argument after POLICY and URL; quote a header or a body that holds spaces")
		}
		// An unset shell variable would silently select another caller.
		for _, name := range []string{"claims", "metadata", "peer", "user", "request", "tier"} {
			if cmd.Flags().Changed(name) && cmd.Flag(name).Value.String() == "" {
				return cmdline.UsageErrorf("--%s is empty", name)
			}
		}
		return cmdline.ExpectArgs(names...)(cmd, args)
	}
}

// BuildExample returns the request to url that the flags describe. It reads each @FILE from files.
func (f *Flags) BuildExample(files *input.Reader, p *policy.Policy, url string) (explain.Example, error) {
	attributes, err := f.parseAttributes(files)
	if err != nil {
		return explain.Example{}, err
	}
	headers, body, err := f.http.buildRequest(files, url)
	example := explain.Example{Request: attributes.NewRequest(p), Body: string(body)}
	example.Headers = headers
	return example, err
}

func (f *Flags) parseAttributes(files *input.Reader) (attributes explain.Attributes, err error) {
	attributes.Peer = f.peer
	attributes.IP, err = netip.ParseAddr(f.ip)
	if err != nil {
		return attributes, cmdline.UsageErrorf("--ip %q: expected an address, such as 203.0.113.7", f.ip)
	}
	attributes.Claims, err = readObject(files, "--claims", f.claims)
	if err != nil {
		return attributes, err
	}
	attributes.Metadata, err = readObject(files, "--metadata", f.metadata)
	if err != nil {
		return attributes, err
	}
	if err := attributes.CheckMetadata(); err != nil {
		return attributes, cmdline.UsageErrorf("--metadata: %v", err)
	}
	return attributes, nil
}

// readObject reads a flag's JSON object, given as text or as @FILE.
func readObject(files *input.Reader, flag, text string) (object map[string]any, err error) {
	content := []byte(cmp.Or(text, "{}"))
	if file, isFile := strings.CutPrefix(text, "@"); isFile {
		content, err = files.ReadFile(file)
		if err != nil {
			return nil, err
		}
	}
	if err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\uFEFF")), &object); err != nil {
		return nil, cmdline.UsageErrorf("%s: expected a JSON object, or @FILE that holds one: %v", flag, err)
	}
	return object, nil
}

// Address returns the value of --ip. Call it only after BuildExample has succeeded.
func (f *Flags) Address() netip.Addr { return netip.MustParseAddr(f.ip).Unmap() }

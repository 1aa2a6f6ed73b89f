package harness

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"strings"
	"testing"
	"text/template"

	"sigs.k8s.io/yaml"
)

// Options describe one Envoy.
type Options struct {
	Version   string // default NewestEnvoy
	Workers   int    // default 4
	Listeners []Listener
	Clusters  []Cluster
	Env       []string // NAME=value
	Flags     []string // added to Envoy's command line
}

// A Listener accepts HTTP/1.1 and cleartext HTTP/2 on a port of its own, and balances its connections over the workers.
type Listener struct {
	Name                    string
	Filters                 []string // each HTTP filter ahead of the router, as YAML; see [Limiter]
	OmitRouter              bool     // the last of Filters is a terminal filter
	Cluster                 string   // where requests go; default "server"
	BufferLimit             int      // bytes; default Envoy's
	AccessLog               string   // the format of a line in [Envoy.AccessLog]; default no log
	VirtualHostFields       string   // more fields of the virtual host, as YAML
	ConnectionManagerFields string   // more fields of the HTTP connection manager, as YAML
}

// A Cluster is one upstream address.
type Cluster struct {
	Name  string
	Addr  string // ip:port, or none for a cluster with no hosts
	HTTP2 bool
}

// A Limiter is the module as an HTTP filter. With only a policy, it is set up as Istio does it:
// no vm_id and no stop-iteration flag. Limiters with one VMID share one store.
type Limiter struct {
	Policy        string // YAML or JSON
	Struct        bool   // pass the policy as a Struct instead of a string
	StopIteration bool   // allow_on_headers_stop_iteration, which hold_headers needs
	VMID          string
	Module        string   // default [ModulePath]
	HostEnv       []string // names of Envoy's environment variables that the module may read
}

// Filter returns the entry for [Listener.Filters]. It panics if the policy is not YAML.
func (l Limiter) Filter() string {
	if l.Module == "" {
		l.Module = ModulePath()
	}
	return Must(render("limiter", l))
}

// GenerateFilters runs `mcplimit generate envoy --filters-only` with args, and returns entries for [Listener.Filters].
func GenerateFilters(t testing.TB, args ...string) (filters []string) {
	t.Helper()
	output := RunCommand(t, append([]string{"generate", "envoy", "--filters-only"}, args...)...)
	var list []json.RawMessage
	RequireNoError(t, yaml.Unmarshal([]byte(output), &list))
	for _, filter := range list {
		filters = append(filters, string(filter))
	}
	return filters
}

//go:embed config.tmpl
var configTemplates string

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"split": strings.Split,
	"quote": func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	},
	// json puts YAML on one line, so that it needs no indenting; members drops a map's braces.
	"json": toJSON,
	"members": func(document string) (string, error) {
		text, err := toJSON(document)
		if err != nil || text == "{}" {
			return "", err
		}
		return text[1:len(text)-1] + ",", nil
	},
}).Parse(configTemplates))

func toJSON(document string) (string, error) {
	text, err := yaml.YAMLToJSONStrict([]byte(cmp.Or(document, "{}")))
	return string(text), err
}

func render(name string, data any) (string, error) {
	var out strings.Builder
	err := templates.ExecuteTemplate(&out, name, data)
	return out.String(), err
}

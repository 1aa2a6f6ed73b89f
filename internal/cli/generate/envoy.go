// Package generate applies the flags of `mcplimit generate` to the generators of package envoy.
package generate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
)

// DefaultModulePath is where the config expects the module if no other path is known.
const DefaultModulePath = "/etc/envoy/mcplimit.wasm"

// EnvoyOptions are the flags of `mcplimit generate envoy`.
type EnvoyOptions struct {
	envoy.Options
	FiltersOnly bool   // generate only the entries of http_filters
	Directory   string // if set, write the config there and return only notes
	// ReadModule returns the module to copy to Directory when Options.Module is empty.
	ReadModule func() ([]byte, error)
}

// AsUsageError converts a generator's error to a cmdline.UsageError. The policy has already loaded, so the error
// is caused by the flags.
func AsUsageError(result envoy.Output, err error) (envoy.Output, error) {
	if err != nil {
		return result, cmdline.UsageError{Err: err}
	}
	return result, nil
}

// Envoy generates an Envoy config for a policy.
func Envoy(policyJSON []byte, options EnvoyOptions) (envoy.Output, error) {
	if options.Directory != "" {
		return writeDirectory(policyJSON, options)
	}
	var notes []string
	if options.Module == "" {
		path, found := findAdjacentModule()
		if !found {
			path = DefaultModulePath
			notes = append(notes, "Put the module in place with `mcplimit module "+DefaultModulePath+"`.")
		}
		options.Module = path
	}
	generate := envoy.Bootstrap
	if options.FiltersOnly {
		generate = envoy.Filters
	}
	result, err := generate(policyJSON, options.Options)
	result.Notes = append(result.Notes, notes...)
	return AsUsageError(result, err)
}

func writeDirectory(policyJSON []byte, options EnvoyOptions) (result envoy.Output, err error) {
	var module []byte
	if options.Module == "" {
		if module, err = options.ReadModule(); err != nil {
			return result, err
		}
	}
	directory, err := envoy.NewConfigDirectory(policyJSON, options.Options, options.Directory, module)
	if err != nil {
		return AsUsageError(result, err)
	}
	err = directory.Write()
	if errors.Is(err, envoy.ErrNeedsRestart) {
		err = fmt.Errorf("this would change %s, which Envoy reads only when it starts, so nothing was written; "+
			"to go ahead, delete that file, run this again and restart Envoy", directory.Bootstrap)
	}
	if err != nil {
		return result, err
	}
	startNote := fmt.Sprintf("Start Envoy with `envoy -c %s`. One that runs on it already takes the policy now.",
		directory.Bootstrap)
	return envoy.Output{Notes: append(directory.Notes, startNote)}, nil
}

// findAdjacentModule looks for the module in the executable's directory, as in dist/ or an unpacked release.
func findAdjacentModule() (string, bool) {
	command, err := os.Executable()
	if err != nil {
		return "", false
	}
	path := filepath.Join(filepath.Dir(command), "mcplimit.wasm")
	_, err = os.Stat(path)
	return path, err == nil
}

package localenvoy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

// RunConfig is the input of Run.
type RunConfig struct {
	PolicyArg string // the POLICY argument; if it is a regular file, Run watches it
	Content   []byte // the initial text of the policy
	Options   envoy.Options
	// ReadModule returns the module for Options.Module.
	ReadModule     func(path string) ([]byte, error)
	AccessLog, Log io.Writer
}

// Run serves the policy until ctx is cancelled or Envoy exits, and reloads it whenever its file changes.
func Run(ctx context.Context, c RunConfig) error {
	arg, content, o, log := c.PolicyArg, c.Content, c.Options, c.Log
	source, err := parsePolicy(arg, content)
	if err != nil {
		return err
	}
	// The flags are validated first, since findEnvoy may start a download.
	if err := validateOptions(source, o); err != nil {
		return cmdline.UsageError{Err: err}
	}
	config := Config{Options: o, AccessLog: c.AccessLog, Log: log}
	config.Module, err = c.ReadModule(o.Module)
	if err != nil {
		return err
	}
	config.Binary, err = findEnvoy(log)
	if err != nil {
		return err
	}
	proxy, err := Start(ctx, config, source.JSON)
	if err != nil {
		return err
	}
	defer proxy.Stop()

	var changes <-chan []byte
	hint := "Ctrl-C stops."
	if info, err := os.Stat(arg); err == nil && info.Mode().IsRegular() {
		changes = watchFile(ctx, arg, content)
		hint = fmt.Sprintf("Changes to %s apply when you save. Ctrl-C stops.", arg)
	}
	output.PrintParagraphs(log, "note", proxy.Notes)
	fmt.Fprintf(log, "Listening on %s in front of %s\nMetrics at http://%s/stats/prometheus?filter=mcplimit_\n%s\n",
		proxy.URL, o.Upstream, proxy.Admin, hint)
	for {
		select {
		case <-proxy.Exited():
			return proxy.Err()
		case content := <-changes:
			if err := reloadPolicy(proxy, arg, content); err == nil {
				fmt.Fprintf(log, "Reloaded %s.\n", arg)
			} else if ctx.Err() == nil {
				output.PrintError(log, err)
				fmt.Fprintln(log, "The previous policy is still serving.")
			}
		}
	}
}

// validateOptions validates the flags and the files that they name, which Envoy will read on this machine.
func validateOptions(source *policyfile.Source, o envoy.Options) error {
	if _, err := envoy.Bootstrap(source.JSON, o); err != nil {
		return err
	}
	if o.Admin == "off" {
		return errors.New("--admin off: run needs the admin interface to tell when a policy is live")
	}
	files := map[string]string{"--upstream-ca": o.UpstreamCA, "--jwks-ca": o.JWKSCA, "--ext-authz-ca": o.ExtAuthzCA}
	if !o.RemoteJWKS() {
		files["--jwks"] = o.JWKS
	}
	for flag, file := range files {
		if _, err := os.Stat(file); file != "" && err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
	}
	if o.TLSCert == "" {
		return nil
	}
	if _, err := tls.LoadX509KeyPair(o.TLSCert, o.TLSKey); err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return nil
}

func reloadPolicy(proxy *Proxy, file string, content []byte) error {
	source, err := parsePolicy(file, content)
	if err != nil {
		return err
	}
	return proxy.Reload(source.JSON)
}

// parsePolicy loads a policy, and requires that its secret is available.
func parsePolicy(arg string, content []byte) (*policyfile.Source, error) {
	source, err := input.ParsePolicy(arg, content)
	if err == nil && source.IsSecretUnset() {
		return nil, fmt.Errorf("the policy takes its secret from $%s, which is not set", source.Secret.Env)
	}
	return source, err
}

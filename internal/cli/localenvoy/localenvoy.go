// Package localenvoy runs an Envoy as a child process, and swaps its policy while it serves.
package localenvoy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/envoy"
)

// Config is what an Envoy needs to start.
type Config struct {
	Binary         string
	Module         []byte
	Options        envoy.Options
	AccessLog, Log io.Writer
}

// Proxy is a running Envoy.
type Proxy struct {
	URL   string // where clients connect
	Admin string // the admin interface's IP:PORT
	Notes []string

	options envoy.Options
	module  []byte
	dir     string
	cancel  context.CancelFunc
	exited  chan struct{}
	exitErr error
}

// Start returns once Envoy serves the policy. The caller must Stop it.
func Start(ctx context.Context, c Config, policy []byte) (*Proxy, error) {
	dir, err := os.MkdirTemp("", "mcplimit-")
	if err != nil {
		return nil, err
	}
	p := &Proxy{options: c.Options, module: c.Module, dir: dir, exited: make(chan struct{})}
	p.options.ExclusivePort = true
	directory, err := p.writeConfig(policy)
	if err == nil {
		err = p.startProcess(ctx, c, directory.Bootstrap)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := p.waitUntilReady(directory.Version); err != nil {
		p.Stop()
		return nil, err
	}
	p.Notes = directory.Notes
	return p, nil
}

// Reload returns once Envoy serves the new policy. After an error the old one is still serving.
func (p *Proxy) Reload(policy []byte) error {
	directory, err := p.writeConfig(policy)
	if errors.Is(err, envoy.ErrNeedsRestart) {
		return errors.New("a change of global.cluster or jwt_key needs a restart")
	}
	if err != nil {
		return err
	}
	return p.waitForVersion(directory.Version)
}

// Exited is closed when Envoy has exited.
func (p *Proxy) Exited() <-chan struct{} { return p.exited }

// Err returns the exit error after Exited is closed. It is nil if a signal requested the exit.
func (p *Proxy) Err() error { return p.exitErr }

// Stop terminates Envoy and removes its files.
func (p *Proxy) Stop() {
	p.cancel()
	<-p.exited
	_ = os.RemoveAll(p.dir) // any leftover files are in the temporary directory
}

// writeConfig writes the policy's filters to the directory that Envoy watches.
func (p *Proxy) writeConfig(policy []byte) (*envoy.ConfigDirectory, error) {
	directory, err := envoy.NewConfigDirectory(policy, p.options, p.dir, p.module)
	if err != nil {
		return nil, err
	}
	return directory, directory.Write()
}

func (p *Proxy) startProcess(ctx context.Context, c Config, bootstrap string) error {
	ctx, p.cancel = context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, c.Binary,
		"--config-path", bootstrap,
		"--admin-address-path", filepath.Join(p.dir, "admin"),
		"--disable-hot-restart",
		"--log-level", "warn",
		"--log-format", "envoy %l: %v",
		"--file-flush-interval-msec", "100",
	)
	cmd.Stdout, cmd.Stderr = c.AccessLog, c.Log
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = newProcessAttributes()
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Start(); err != nil {
		p.cancel()
		return fmt.Errorf("starting Envoy: %w", err)
	}
	go func() {
		if err := cmd.Wait(); err != nil && ctx.Err() == nil {
			p.exitErr = fmt.Errorf("the Envoy at %s exited with %w; its log is above", c.Binary, err)
		}
		close(p.exited)
	}()
	return nil
}

func (p *Proxy) waitUntilReady(version string) error {
	err := p.waitUntil(func() bool {
		address, _ := os.ReadFile(filepath.Join(p.dir, "admin")) // missing until Envoy is up
		p.Admin = strings.TrimSpace(string(address))
		return p.Admin != "" && strings.HasPrefix(p.getAdminPage("/ready"), "LIVE")
	})
	if err != nil {
		return err
	}
	_, listenAddress, _ := strings.Cut(strings.TrimSpace(p.getAdminPage("/listeners")), "::")
	p.URL = "http://" + listenAddress
	if p.options.TLSCert != "" {
		p.URL = "https://" + listenAddress
	}
	return p.waitForVersion(version)
}

func (p *Proxy) waitForVersion(version string) error {
	return p.waitUntil(func() bool {
		live := gjson.Get(p.getAdminPage("/config_dump?resource=ecds_filters"), "configs.#.version_info").Array()
		return len(live) > 0 && !slices.ContainsFunc(live, func(v gjson.Result) bool { return v.Str != version })
	})
}

func (p *Proxy) waitUntil(condition func() bool) error {
	timeout := time.After(time.Minute)
	for !condition() {
		select {
		case <-p.exited:
			return cmp.Or(p.exitErr, context.Canceled)
		case <-timeout:
			return errors.New("after a minute Envoy has not applied the policy; its log is above")
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

// adminClient ignores the HTTP proxy environment variables.
var adminClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}

// getAdminPage returns a page of the admin interface, or "" if the request fails.
func (p *Proxy) getAdminPage(path string) string {
	response, err := adminClient.Get("http://" + p.Admin + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

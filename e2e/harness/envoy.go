package harness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// ErrRejected means that Envoy rejected a listener update.
var ErrRejected = errors.New("envoy rejected the listeners")

// Envoy is a running Envoy.
type Envoy struct {
	*Process
	ports listenerPorts
	addrs map[string]string // by listener
}

// listenerPorts has each listener's port, by name. Port 0 cannot be used: Envoy gives a new listener the socket of a
// draining one with the same configured address.
type listenerPorts map[string]string

// render returns the listeners' config, with a port for each that has none yet.
func (p listenerPorts) render(listeners []Listener) (string, error) {
	type boundListener struct {
		Listener
		Port string
	}
	var all []boundListener
	for _, listener := range listeners {
		if p[listener.Name] == "" {
			free, err := FindFreePorts(1)
			if err != nil {
				return "", err
			}
			p[listener.Name] = free[0]
		}
		all = append(all, boundListener{listener, p[listener.Name]})
	}
	return render("listeners", all)
}

// StartEnvoy starts an Envoy whose listeners come from a file, so that Reload can change them.
func StartEnvoy(options Options) (*Envoy, error) {
	bootstrap, err := render("bootstrap", options.Clusters)
	if err != nil {
		return nil, err
	}
	ports := listenerPorts{}
	listeners, err := ports.render(options.Listeners)
	if err != nil {
		return nil, err
	}
	e, err := startEnvoy(options, bootstrap, listeners)
	if err != nil {
		return nil, err
	}
	e.ports = ports
	if err := e.waitForListenerUpdate(nil); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

// StartBootstrap starts an Envoy on a whole YAML config, which must have an admin address.
// The options' listeners and clusters are not used.
func StartBootstrap(options Options, bootstrap string) (*Envoy, error) {
	return startEnvoy(options, bootstrap, "")
}

func startEnvoy(options Options, bootstrap, listeners string) (*Envoy, error) {
	binary, err := InstallEnvoy(cmp.Or(options.Version, NewestEnvoy))
	if err != nil {
		return nil, err
	}
	e := &Envoy{}
	_, err = StartProgram(Program{
		Args: append([]string{
			binary, "--config-path", "envoy.yaml", "--admin-address-path", "admin", "--disable-hot-restart",
			"--concurrency", strconv.Itoa(cmp.Or(options.Workers, 4)), "--log-level", "warn",
			"--file-flush-interval-msec", "50",
		}, options.Flags...),
		Env:   options.Env,
		Files: map[string]string{"envoy.yaml": bootstrap, "listeners.yaml": listeners},
		IsReady: func(p *Process) bool {
			e.Process = p
			return e.isServing()
		},
	})
	return e, err
}

// Kill ends Envoy as a crash would. It removes the admin address file, since another program may bind that port next.
func (e *Envoy) Kill() {
	e.Process.Kill()
	os.Remove(filepath.Join(e.TempDir, "admin"))
}

// isServing reports whether the workers have started their listeners, and records the listeners' addresses.
func (e *Envoy) isServing() bool {
	if stats, err := e.GetStats(); err != nil || stats["listener_manager.workers_started"] == 0 {
		return false
	}
	list, err := e.GetAdmin("/listeners")
	e.addrs = map[string]string{}
	for line := range strings.Lines(list) {
		name, addr, _ := strings.Cut(strings.TrimSpace(line), "::")
		e.addrs[name] = addr
	}
	return err == nil
}

// Reload replaces the listeners, and waits until the new ones take the new connections.
// A listener that keeps its name keeps its port. Open streams stay with the old one, for
// ten minutes unless the flag --drain-time-s says otherwise.
func (e *Envoy) Reload(listeners ...Listener) error {
	config, err := e.ports.render(listeners)
	if err != nil {
		return err
	}
	before, err := e.GetStats()
	if err != nil {
		return err
	}
	if _, err := WriteFile(e.TempDir, "listeners.yaml", config); err != nil {
		return err
	}
	return e.waitForListenerUpdate(before)
}

// waitForListenerUpdate waits for the outcome of the first listener update after the stats snapshot before.
func (e *Envoy) waitForListenerUpdate(before map[string]int64) error {
	var rejected bool
	err := e.waitUntil(func() bool {
		now, err := e.GetStats()
		hasIncreased := func(event string) bool {
			return now["listener_manager.lds.update_"+event] > before["listener_manager.lds.update_"+event]
		}
		rejected = hasIncreased("rejected") || hasIncreased("failure")
		return rejected || err == nil && hasIncreased("success") && now["listener_manager.total_listeners_warming"] == 0 && e.isServing()
	})
	if rejected {
		return fmt.Errorf("%w:\n%s", ErrRejected, truncateLog(e.Log()))
	}
	return err
}

// Addr is the host:port of a listener.
func (e *Envoy) Addr(listener string) string { return e.addrs[listener] }

// URL is "http://" and that address.
func (e *Envoy) URL(listener string) string { return "http://" + e.Addr(listener) }

// AccessLog is what the listeners have logged so far. Envoy flushes it every 50 ms.
func (e *Envoy) AccessLog() string { return e.readFile("access.log") }

// AdminAddr is the host:port of the admin interface, or "" until Envoy has bound it.
func (e *Envoy) AdminAddr() string { return strings.TrimSpace(e.readFile("admin")) }

var trapLine = regexp.MustCompile(`.*(Function: \S+ failed|panic:|fatal error:).*`)

// FailOnTrap fails the test when it ends if the module has trapped since this call. Only the log shows a trap,
// because FAIL_RELOAD starts a new VM.
func (e *Envoy) FailOnTrap(t testing.TB) {
	logOffset := len(e.Log())
	t.Cleanup(func() {
		if line := trapLine.FindString(e.Log()[logOffset:]); line != "" {
			t.Errorf("the module trapped: %s", line)
		}
	})
}

// GetAdmin fetches a path of the admin interface, such as "/stats/prometheus".
func (e *Envoy) GetAdmin(path string) (string, error) {
	addr := e.AdminAddr()
	if addr == "" {
		return "", errors.New("envoy has no admin address yet")
	}
	return Get("http://" + addr + path)
}

// GetStats returns the counters and gauges that have been used, by name.
func (e *Envoy) GetStats() (map[string]int64, error) {
	text, err := e.GetAdmin("/stats?usedonly")
	stats := map[string]int64{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			stats[name] = n
		}
	}
	return stats, err
}

// MetricsLag is longer than a busy worker takes to flush its metric buffer.
const MetricsLag = 400 * time.Millisecond

// GetStatsAfterFlush is like GetStats, but first sleeps for MetricsLag.
func (e *Envoy) GetStatsAfterFlush() (map[string]int64, error) {
	time.Sleep(MetricsLag)
	return e.GetStats()
}

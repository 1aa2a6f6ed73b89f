package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

const (
	// startTimeout is long because Envoy compiles the module, possibly on a busy machine.
	startTimeout = 5 * time.Minute
	// stopTimeout is how long a program has to exit after its [Program.StopSignal].
	stopTimeout = 10 * time.Second
)

// StopOnCleanup wraps a call that starts a program: StopOnCleanup(StartRedis())(t). It fails the test if err is not
// nil. When the test ends, it stops the program, and shows the end of its log if the test failed.
func StopOnCleanup[P interface{ process() *Process }](program P, err error) func(testing.TB) P {
	return func(t testing.TB) P {
		t.Helper()
		RequireNoError(t, err)
		p := program.process()
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("end of the log of %s:\n%s", p.name(), truncateLog(p.Log()))
			}
			p.Stop()
		})
		return program
	}
}

// truncateLog returns the last 4,000 bytes of log.
func truncateLog(log string) string { return log[max(0, len(log)-4000):] }

// A Program describes a program that runs until it is stopped.
type Program struct {
	Args       []string            // the program and its arguments
	Dir        string              // the working directory; default [Process.TempDir]
	Env        []string            // additional variables, as NAME=value
	Files      map[string]string   // contents by name, written to [Process.TempDir] first
	IsReady    func(*Process) bool // polled after each start; default always true
	StopSignal os.Signal           // for a program that must stop its own children; default SIGKILL
}

// A Process is a started [Program], with a temporary directory and a log. It can be killed and restarted.
type Process struct {
	TempDir string // Stop removes it

	program Program
	cmd     *exec.Cmd
	exited  chan struct{}
}

// StartProgram starts a program and waits until it is ready. On an error it leaves no process or file behind.
func StartProgram(program Program) (_ *Process, err error) {
	p := &Process{program: program}
	if p.TempDir, err = os.MkdirTemp("", "mcplimit-e2e-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Stop()
		}
	}()
	for name, content := range program.Files {
		if _, err := WriteFile(p.TempDir, name, content); err != nil {
			return nil, err
		}
	}
	return p, p.Start()
}

// Start restarts the program after Kill, and waits until it is ready.
func (p *Process) Start() error {
	// O_APPEND is needed because Envoy opens /dev/stdout a second time.
	log, err := os.OpenFile(filepath.Join(p.TempDir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.program.Args[0], p.program.Args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = cmp.Or(p.program.Dir, p.TempDir), log, log
	cmd.Env = append(cmd.Environ(), p.program.Env...)
	cmd.SysProcAttr = killOnParentExit()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // waitUntil reports the log, which says more than the exit status
		close(exited)
	}()
	return p.waitUntil(func() bool { return p.program.IsReady == nil || p.program.IsReady(p) })
}

// waitUntil polls condition. It returns an error if the program exits or startTimeout expires first.
func (p *Process) waitUntil(condition func() bool) (err error) {
	finished := Poller{Timeout: startTimeout, Interval: 20 * time.Millisecond}.Poll(func() bool {
		if condition() {
			return true
		}
		select {
		case <-p.exited:
			err = fmt.Errorf("%s exited:\n%s", p.name(), truncateLog(p.Log()))
		default:
		}
		return err != nil
	})
	if !finished {
		return fmt.Errorf("%s is not ready after %s:\n%s", p.name(), startTimeout, truncateLog(p.Log()))
	}
	return err
}

func (p *Process) process() *Process { return p }

func (p *Process) name() string { return filepath.Base(p.program.Args[0]) }

// Pid is the id of the most recently started process.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log is the program's standard output and standard error, over all its starts.
func (p *Process) Log() string { return p.readFile("log") }

// Suspend sends SIGSTOP. The program's ports still accept connections, but it does not respond.
func (p *Process) Suspend() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume undoes Suspend.
func (p *Process) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

// Kill ends the program as a crash would, and keeps TempDir.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // fails only when it has exited already
		<-p.exited
	}
}

// Stop ends the program and removes TempDir.
func (p *Process) Stop() {
	if signal := p.program.StopSignal; signal != nil && p.cmd != nil && p.cmd.Process.Signal(signal) == nil {
		select {
		case <-p.exited:
		case <-time.After(stopTimeout):
		}
	}
	p.Kill()
	os.RemoveAll(p.TempDir)
}

// readFile returns the content of a file in TempDir, or "" if it does not exist yet.
func (p *Process) readFile(name string) string {
	content, _ := os.ReadFile(filepath.Join(p.TempDir, name))
	return string(content)
}

//go:build wasm_module

package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/envoybin"
)

// These tests send signals, so they need the built command in a process of its own.
const builtCommand = repositoryRoot + "/dist/mcplimit"

func TestRun_KillStopsEnvoy(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()) // a killed command cannot remove its files
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	command := exec.CommandContext(ctx, builtCommand, "run", "mcp", "--upstream", "127.0.0.1:1", "--listen", "127.0.0.1:0")
	r := startInBackground(t, envoybin.Latest, func(output *os.File) int {
		command.Stdout, command.Stderr = output, output
		_ = command.Run() // it reports the signal
		return command.ProcessState.ExitCode()
	})
	stats := r.waitForLog(`Metrics at (\S+)`)[1]
	if !isListening(stats) {
		t.Fatalf("Envoy does not respond:\n%s", r.readLog())
	}
	kill()
	for deadline := time.Now().Add(time.Minute); isListening(stats); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("Envoy is still running")
		}
	}
}

func TestRun_InterruptWhileReadingStdin(t *testing.T) {
	requireFreshBuild(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, builtCommand, "run", "-", "--upstream", "127.0.0.1:1")
	input := must(command.StdinPipe())
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	// A pipe holds less than this, so the command is reading by the time that it is written.
	must(input.Write(bytes.Repeat([]byte("\n"), 2<<20)))
	if err := command.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := command.Wait(); ctx.Err() != nil {
		t.Errorf("the command kept reading until the timeout: %v", err)
	}
}

package main

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
)

//go:embed module
var embeddedFiles embed.FS

// readModule returns the module in a file, or the built-in one when file is empty.
func readModule(file string) ([]byte, error) {
	if file == "" {
		module, err := embeddedFiles.ReadFile("module/mcplimit.wasm")
		if err != nil {
			return nil, errors.New("this mcplimit was built without the module: " +
				"build it with `make build`, or give --module FILE")
		}
		return module, nil
	}
	module, err := os.ReadFile(file)
	if err == nil && !bytes.HasPrefix(module, []byte("\x00asm")) {
		err = fmt.Errorf("%s is not a WebAssembly module", file)
	}
	return module, err
}

func newModuleCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "module FILE",
		Short:   "Write the built-in WebAssembly module to a file",
		Example: "  mcplimit module /etc/envoy/mcplimit.wasm",
		Args:    cmdline.ExpectArgs("FILE"),
		RunE: func(_ *cobra.Command, args []string) error {
			module, err := readModule("")
			if err != nil {
				return err
			}
			return os.WriteFile(args[0], module, 0o644)
		},
	}
}

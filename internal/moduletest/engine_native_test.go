//go:build !wasm_module

package moduletest

import "github.com/mcplimit/mcplimit/internal/emulator"

var engine emulator.Engine = emulator.Native

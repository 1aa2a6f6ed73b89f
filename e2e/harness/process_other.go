//go:build !linux

package harness

import "syscall"

func killOnParentExit() *syscall.SysProcAttr { return nil }

package harness

import "syscall"

// killOnParentExit keeps a test that panics or times out from leaving programs behind.
func killOnParentExit() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

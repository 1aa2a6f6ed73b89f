package localenvoy

import "syscall"

// newProcessAttributes has the kernel terminate Envoy if this process is killed before it can call Stop.
func newProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}

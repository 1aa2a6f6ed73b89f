//go:build !linux

package localenvoy

import "syscall"

// newProcessAttributes returns nil, since only Linux can signal a process when its parent dies.
func newProcessAttributes() *syscall.SysProcAttr { return nil }

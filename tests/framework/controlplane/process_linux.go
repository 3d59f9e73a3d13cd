package controlplane

import "syscall"

// childAttributes keeps Ctrl-C from the child, so that it is stopped in order, and ends it if
// we die first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

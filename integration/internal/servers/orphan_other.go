//go:build !linux

package servers

import (
	"os/exec"
	"syscall"
)

// signalWhenOrphaned does nothing: it needs Linux.
func signalWhenOrphaned(*exec.Cmd, syscall.Signal) {}

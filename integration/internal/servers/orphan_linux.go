package servers

import (
	"os/exec"
	"syscall"
)

// signalWhenOrphaned has the kernel signal cmd when the thread that starts it ends.
func signalWhenOrphaned(cmd *exec.Cmd, signal syscall.Signal) {
	cmd.SysProcAttr.Pdeathsig = signal
}

package servers

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// process is one run of a server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// startProcess starts cmd. The process receives abortSignal if this program exits first.
func startProcess(cmd *exec.Cmd, logPath string, abortSignal syscall.Signal) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	signalWhenOrphaned(cmd, abortSignal)

	p := &process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// Pdeathsig is sent when the parent thread exits, so this thread must outlive the server.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the exit status after a signal is not meaningful
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *process) stopWithSignal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has already exited
	<-p.exited
}

package servers

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Freeze suspends the server's processes, so that its sockets stay open and nothing answers. It needs Linux.
func (h *Host) Freeze() error { return h.signalProcesses(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (h *Host) Thaw() error { return h.signalProcesses(syscall.SIGCONT) }

// signalProcesses signals the server and its children, which PostgreSQL puts in process groups of their own.
func (h *Host) signalProcesses(signal syscall.Signal) error {
	if h.running == nil {
		return errors.New("the server is not running")
	}
	server := h.running.cmd.Process
	if err := server.Signal(signal); err != nil {
		return err
	}
	paths, err := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // It is empty if the process has exited.
		// The line reads "pid (name) state parent ...", and the name may contain any character.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) > 1 && fields[1] == strconv.Itoa(server.Pid) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))) // The pattern admits only process IDs.
			_ = syscall.Kill(pid, signal)                             // It fails only if the child has exited.
		}
	}
	return err
}

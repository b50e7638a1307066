package servers

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// preciseTimer sleeps on a timerfd. An idle Go program polls with a resolution of 1 ms, so
// time.Sleep can overshoot by that much.
type preciseTimer struct {
	fd   int
	file *os.File
}

func newPreciseTimer() (preciseTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return preciseTimer{}, err
	}
	return preciseTimer{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

func (t preciseTimer) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}
	if err := unix.TimerfdSettime(t.fd, 0, &expiry, nil); err != nil {
		return err
	}
	var count [8]byte
	_, err := t.file.Read(count[:])
	return err
}

func (t preciseTimer) close() { _ = t.file.Close() }

//go:build !linux

package servers

import "time"

// preciseTimer falls back to time.Sleep where timerfd is unavailable.
type preciseTimer struct{}

func newPreciseTimer() (preciseTimer, error) { return preciseTimer{}, nil }

func (preciseTimer) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (preciseTimer) close() {}

package pool

import (
	"database/sql/driver"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/internal/recent"
)

func init() {
	inspect.SummarizeError = summarizeError
	inspect.GetFaults = func(c driver.Connector) inspect.Faults { return c.(*Connector).pool.getFaults() }
}

// recentFaults is the history from which package poolhttp diagnoses a pool.
type recentFaults struct {
	timeouts         recent.Counter
	fullPoolTimeouts recent.Counter
	dialFailures     recent.Counter
	rotationFailures recent.Counter
	closes           [len(closeReasonNames)]recent.Counter
	lastDialErr      error // unlike dialState.lastErr, it remains after a successful dial
	rotationErr      error // nil once the connector has been replaced
}

// countTimeoutLocked counts a waiter that timed out, was cancelled or was rejected.
func (p *pool) countTimeoutLocked(now clock.Instant) {
	p.counters.totals.Timeouts++
	p.counters.recent.timeouts.Add(now)
}

func (p *pool) countDialFailureLocked(err error, now clock.Instant) {
	p.counters.totals.DialFailures++
	p.counters.recent.dialFailures.Add(now)
	p.counters.recent.lastDialErr = err
}

func (p *pool) countRotationFailure(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counters.totals.RotationFailures++
	p.counters.recent.rotationFailures.Add(p.clock.Now())
	p.counters.recent.rotationErr = err
}

func (p *pool) getFaults() inspect.Faults {
	p.mu.Lock()
	now := p.clock.Now()
	history := p.counters.recent
	faults := inspect.Faults{IsClosed: p.isClosed, Closes: map[string]recent.Events{}}
	faults.IsLoginRefused = p.dials.lastErr != nil && p.dials.lastErrClass == dialect.LoginRefused
	if oldest := p.waiters.Oldest(); oldest != nil {
		faults.LongestWait = now.Sub(oldest.EnqueuedAt)
	}
	p.mu.Unlock() // summarizeError calls the driver's code, which must not run under the mutex.

	faults.Timeouts = history.timeouts.GetEvents(now)
	faults.FullPoolTimeouts = history.fullPoolTimeouts.GetEvents(now)
	faults.DialFailures = history.dialFailures.GetEvents(now)
	faults.RotationFailures = history.rotationFailures.GetEvents(now)
	for reason, name := range closeReasonNames {
		faults.Closes[name] = history.closes[reason].GetEvents(now)
	}
	if history.lastDialErr != nil {
		faults.LastDialError = summarizeError(history.lastDialErr)
	}
	if history.rotationErr != nil {
		faults.LastRotationError = summarizeError(history.rotationErr)
	}
	return faults
}

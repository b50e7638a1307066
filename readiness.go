package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/session"
)

const (
	// healthyWindow is how long one response from the server satisfies CheckHealth.
	healthyWindow = 5 * time.Second
	// healthPollInterval is how often a waiting CheckHealth looks for a response on a held connection.
	// Notifying it instead would cost every driver call a lock.
	healthPollInterval = 50 * time.Millisecond
	// checkQueryWait is how long CheckHealth waits for a connection to run the check query on, while the
	// holders get responses. Without it, a pool whose connections are all held for long would be unhealthy.
	checkQueryWait = 500 * time.Millisecond
)

// healthCall is one call of CheckHealth. It records the counts at its start, to recognize later failures.
type healthCall struct {
	lastConnID         uint64
	dialFailureCount   int64
	checkQueryDeadline clock.Instant // from then on, any recent response replaces the check query
}

// checkResult is the result of WithCheckQuery on one connection.
type checkResult struct {
	err       error
	connID    uint64
	expiresAt clock.Instant // until then it decides CheckHealth
}

// WaitReady returns nil once the initial and minimum connections, and at least one, are open. Otherwise
// it returns the reason: an invalid option, the error of the next dial to fail, [ErrClosed] or the
// context's error. It is meant for startup; a readiness probe should call [Connector.CheckHealth].
func (c *Connector) WaitReady(ctx context.Context) error {
	if c.configErr != nil {
		return c.configErr
	}
	p := c.pool
	result := make(chan error, 1)
	deadline := p.clock.Deadline(ctx)
	p.mu.Lock()
	startedAt := p.clock.Now()
	p.recordDeadlineLocked(deadline)
	p.waits.readyWaiters = append(p.waits.readyWaiters, result)
	if p.isClosed {
		p.notifyReadyWaitersLocked(p.closedErr)
	}
	p.reconcileLocked(startedAt)
	p.mu.Unlock()

	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	index := slices.Index(p.waits.readyWaiters, result)
	if index < 0 {
		return <-result
	}
	p.waits.readyWaiters = slices.Delete(p.waits.readyWaiters, index, index+1)
	return p.newNotReadyErrorLocked(ctx.Err(), p.clock.Now().Sub(startedAt))
}

// CheckHealth is for readiness probes. It returns nil if the server has responded on any connection in
// the last five seconds. Otherwise it checks an idle connection or dials, and concurrent calls share
// that round trip. It never borrows, so it does not queue behind other callers. With [WithCheckQuery],
// that query must have passed in the last five seconds, unless no connection is available to run it.
//
// The error says why the pool is unhealthy: an invalid option, [ErrClosed], failing dials, an
// unresponsive server, a failing [WithCheckQuery], or that the pool is at its max size with every
// connection held and no response for five seconds. If ctx has no deadline, CheckHealth waits for at most
// five seconds.
func (c *Connector) CheckHealth(ctx context.Context) error {
	if c.configErr != nil {
		return c.configErr
	}
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, healthyWindow)
		defer cancel()
	}
	p := c.pool
	deadline := p.clock.Deadline(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recordDeadlineLocked(deadline)
	p.waits.healthCallCount++
	defer func() { p.waits.healthCallCount-- }()

	call := healthCall{
		lastConnID:         p.lastConnIDLocked(),
		dialFailureCount:   p.counters.totals.DialFailures,
		checkQueryDeadline: min(deadline, p.clock.Now().Add(checkQueryWait)),
	}
	for {
		now := p.clock.Now()
		if isFinal, err := p.getHealthResultLocked(call, now); isFinal {
			return p.logHealthResultLocked(err, now)
		}
		if err := ctx.Err(); err != nil {
			return p.logHealthResultLocked(p.newHealthTimeoutErrorLocked(err, now), now)
		}
		p.startHealthTaskLocked(now)
		p.waitForTaskEndLocked(ctx)
	}
}

// logHealthResultLocked returns err, and logs it unless failing dials or check queries have their own line.
// Without it, an unresponsive server would be logged only at the connect timeout.
func (p *pool) logHealthResultLocked(err error, now clock.Instant) error {
	_, isLogged := errors.AsType[*healthError](err)
	isFault := err != nil && !p.isClosed && !errors.Is(err, context.Canceled)
	if isFault && !isLogged {
		p.recordErrorLocked(healthIncident, now, "pool: CheckHealth is failing", err)
	}
	return err
}

// getHealthResultLocked reports whether the state of the pool decides call, and with which error.
func (p *pool) getHealthResultLocked(call healthCall, now clock.Instant) (isFinal bool, err error) {
	isDialRefused := p.dials.scheduler.InLockoutBackoff() && now < p.dials.scheduler.RetryAt(true)
	hasNewDialFailure := p.counters.totals.DialFailures > call.dialFailureCount
	hasDialFailed := p.dials.lastErr != nil && (hasNewDialFailure || isDialRefused)
	hasNewConnFailed := p.counters.lastCheck.err != nil && p.counters.lastCheck.connID > call.lastConnID
	switch {
	case p.isClosed:
		return true, p.closedErr
	case p.hasRecentResponseLocked(call, now):
		return true, nil
	case p.hasUncheckableConnLocked() && !p.canVerifyByDialLocked(), p.isFullWithRetainedConnLocked():
		// Nothing can be verified, and an error would keep away the traffic that could verify it.
		return true, nil
	case hasNewConnFailed:
		return true, newCheckQueryError(p.counters.lastCheck.err)
	case hasDialFailed && p.countResponsiveChecksLocked() == 0 && !p.canVerifyByCheckLocked():
		return true, newDialHealthError(p.dials.lastErr)
	}
	err = p.findAllHeldErrorLocked(now)
	return err != nil, err
}

// hasRecentResponseLocked prefers the result of WithCheckQuery, which is for servers that respond to logins,
// pings or other statements while they are unhealthy.
func (p *pool) hasRecentResponseLocked(call healthCall, now clock.Instant) bool {
	hasCheckQuery := p.cfg.session.CheckQuery != ""
	switch {
	case now < p.counters.lastCheck.expiresAt:
		return p.counters.lastCheck.err == nil
	case hasCheckQuery && now < call.checkQueryDeadline:
		return false
	}
	return now < p.getLastRoundTripAtLocked(!hasCheckQuery).Add(healthyWindow)
}

// canVerifyByCheckLocked is false after a check has hung, because a dial is then more likely to succeed.
func (p *pool) canVerifyByCheckLocked() bool {
	if len(p.idle) == 0 || p.hasUncheckableConnLocked() {
		return false
	}
	c := p.findConnToCheckLocked()
	isNewConn := c.returnSeq < 0 && !c.session.HasStaleHealthGeneration()
	return !p.health.IsNetworkSuspect() || p.countDialSlotsLocked() <= 0 || isNewConn
}

func (p *pool) hasUncheckableConnLocked() bool {
	return len(p.idle) > 0 && !p.findConnToCheckLocked().session.CanCheck()
}

// findConnToCheckLocked returns the idle connection that callers are least likely to need.
func (p *pool) findConnToCheckLocked() *pooledConn {
	for _, c := range p.idle {
		if !p.exempt.contains(c) {
			return c
		}
	}
	return p.idle[0]
}

// countDialSlotsLocked returns the number of slots that are free or have a dial running.
func (p *pool) countDialSlotsLocked() int {
	return p.countFreeSlotsLocked() + p.countByState[stateOpening]
}

// canVerifyByDialLocked reports whether a dial can replace the check of idle connections that cannot ping.
func (p *pool) canVerifyByDialLocked() bool {
	hasSlot := p.countDialSlotsLocked()+p.countByState[stateClosing] > 0
	return p.idle[0].session.IsNetworked() && (hasSlot || p.findReplaceableConnLocked() != nil)
}

// findReplaceableConnLocked returns an idle connection to close before CheckHealth dials, or nil. An unused one
// always qualifies, so that repeated calls do not fill the pool. A used one may hold an in-memory database.
func (p *pool) findReplaceableConnLocked() *pooledConn {
	c := p.findConnToCheckLocked()
	hasNoState := c.session.Dialect().Deployment == dialect.Networked && !p.exempt.contains(c)
	if c.returnSeq < 0 || hasNoState && p.countFreeSlotsLocked() <= 0 {
		return c
	}
	return nil
}

// isFullWithRetainedConnLocked reports whether every slot is held, one possibly by a closed sql.Conn. Under
// a wrapper, its connection stays active until sql.DB next uses the handle, which is not a leak.
func (p *pool) isFullWithRetainedConnLocked() bool {
	return len(p.active) >= p.maxSize && slices.ContainsFunc(p.active, func(c *pooledConn) bool {
		activity := c.session.Activity.Snapshot(c.borrowedAt)
		return activity.MayBeRetained && !activity.InTx && activity.OpenRows == 0 && activity.RunningFor == 0
	})
}

// startHealthTaskLocked starts a check or a dial, unless a running one will give CheckHealth its result.
func (p *pool) startHealthTaskLocked(now clock.Instant) {
	for check := range p.health.All() {
		if check.isPing && now >= check.startedAt.Add(healthyWindow) {
			// An unready instance has no callers whose timeouts would do this.
			p.bypassOldestCheckLocked(healthyWindow, now)
			break
		}
		if check.isPing && now < check.slowAt() {
			return
		}
	}
	switch {
	case p.canVerifyByCheckLocked():
		if p.countByState[stateChecking] < p.health.MaxConcurrentChecks(1, false) {
			p.startPingLocked(p.findConnToCheckLocked(), p.cfg.checkTimeout, now)
		}
		return
	case p.hasUncheckableConnLocked() && p.countByState[stateOpening]+p.countByState[stateClosing] == 0:
		if c := p.findReplaceableConnLocked(); c != nil {
			p.closeConnLocked(c, ClosedSuspect, now)
		}
	}
	p.waits.isCheckRequested = p.cfg.session.CheckQuery != "" // Under load, no connection may ever be idle.
	if p.countDialSlotsLocked() > 0 {
		p.dials.pendingReplacements = max(p.dials.pendingReplacements, 1)
		p.reconcileLocked(now)
	}
}

// waitForTaskEndLocked releases p.mu until a task ends, ctx ends or healthPollInterval has passed.
func (p *pool) waitForTaskEndLocked(ctx context.Context) {
	if p.waits.taskEnded == nil {
		p.waits.taskEnded = make(chan struct{})
	}
	taskEnded := p.waits.taskEnded
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-taskEnded:
	case <-ctx.Done():
	case <-time.After(healthPollInterval):
	}
}

// findAllHeldErrorLocked returns an error if every slot has been held for healthyWindow with no response.
func (p *pool) findAllHeldErrorLocked(now clock.Instant) error {
	if len(p.active) < p.maxSize || p.isFullWithRetainedConnLocked() {
		return nil
	}
	if now < p.getLastRoundTripAtLocked(false).Add(healthyWindow) {
		return nil
	}
	runningCount := 0
	for _, c := range p.active {
		if now < c.borrowedAt.Add(healthyWindow) {
			return nil
		}
		if c.session.Activity.IsInCall() {
			runningCount++
		}
	}
	cause := "no holder is running a statement, which suggests a connection leak"
	if runningCount > 0 {
		cause = fmt.Sprintf("with %d in a driver call, the statements are slow or the server is unresponsive",
			runningCount)
	}
	return fmt.Errorf("pool: all %d connections are held, and none has had a response for %v; %s",
		len(p.active), healthyWindow, cause)
}

// newHealthTimeoutErrorLocked is for a CheckHealth whose context ended, with the error cause, before a result.
func (p *pool) newHealthTimeoutErrorLocked(cause error, now clock.Instant) error {
	switch {
	case p.dials.lastErr != nil:
		return fmt.Errorf("%w: %w", newDialHealthError(p.dials.lastErr), cause)
	case p.counters.lastCheck.err != nil && now < p.counters.lastCheck.expiresAt:
		return fmt.Errorf("%w: %w", newCheckQueryError(p.counters.lastCheck.err), cause)
	case p.health.IsNetworkSuspect() && len(p.idle) == 0, p.dials.scheduler.HasStalledDial(now):
		return fmt.Errorf("pool: the server is unresponsive: a check or a dial has had no response: %w", cause)
	case len(p.active) >= p.maxSize:
		return fmt.Errorf("pool: all %d connections are held, and none had a response in time: %w",
			len(p.active), cause)
	}
	return fmt.Errorf("pool: the server did not respond to a check or a dial in time: %w", cause)
}

// healthError is a fault with the driver's error as its cause.
type healthError struct {
	fault string
	cause error
}

func (e *healthError) Error() string { return "pool: " + e.fault + ": " + summarizeError(e.cause) }
func (e *healthError) Unwrap() error { return session.DropBadConn(e.cause) }

func newDialHealthError(cause error) error { return &healthError{"dials are failing", cause} }
func newCheckQueryError(cause error) error { return &healthError{"the check query is failing", cause} }

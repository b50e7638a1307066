package simulation

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"
)

const (
	ms        = time.Millisecond
	roundTrip = ms
	// tcpTimeout is when the kernel closes a connection to an unresponsive peer.
	tcpTimeout = 2 * time.Minute
)

// server is a driver.Connector whose calls only take time and fail as config.fault says. Unlike
// fakedriver it records no calls, so millions of them are cheap.
type server struct {
	config
	started time.Time

	open, logins, refusedLogins, closes atomic.Int64
	openSinceFault                      atomic.Int64 // open connections dialed since fault.start
}

func (s *server) getElapsed() time.Duration { return time.Since(s.started) }

func (s *server) sleepUntil(at time.Duration) { time.Sleep(at - s.getElapsed()) }

// waitUntil sleeps until the time until or, if the driver supports contexts, until ctx ends.
func (s *server) waitUntil(ctx context.Context, until time.Duration) error {
	if s.driver.ignoresContext || ctx.Done() == nil {
		s.sleepUntil(until)
		return nil
	}
	timer := time.NewTimer(until - s.getElapsed())
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *server) Driver() driver.Driver { return s }

func (s *server) Open(string) (driver.Conn, error) { return s.Connect(context.Background()) }

func (s *server) Connect(ctx context.Context) (driver.Conn, error) {
	c := &session{server: s, dialedAt: s.getElapsed(), lastReset: -time.Hour}
	loginIndex := s.logins.Add(1) - 1
	if loginIndex%int64(max(1, s.backendCount)) == 0 {
		c.fault = s.fault
	}
	c.addOpenCount(1)
	until, loginErr := c.computeLoginResult(c.dialedAt)
	if errors.Is(loginErr, s.driver.errLoginRefused) {
		s.refusedLogins.Add(1)
	}
	err := s.waitUntil(ctx, until)
	if err == nil {
		err = loginErr
	}
	if err != nil {
		c.addOpenCount(-1)
		return nil, err
	}
	c.opened = until
	return c, nil
}

// computeLoginResult returns the end time and the error of a login that starts at now.
func (c *session) computeLoginResult(now time.Duration) (time.Duration, error) {
	if c.fault.isActiveAt(now) {
		switch c.fault.logins {
		case unreachable:
			return now + roundTrip, errUnreachable
		case refused:
			return now + c.dialDuration, c.driver.errLoginRefused
		case timingOut:
			return now + tcpTimeout, errTimedOut
		case delayed:
			return c.fault.end + c.dialDuration, nil
		case slowLogins:
			return now + slowdown*c.dialDuration, nil
		case sessionLimited:
			if c.openSinceFault.Load() > int64(c.size+1)/2 {
				return now + c.dialDuration, c.driver.errTooManySessions
			}
		}
	}
	return now + c.dialDuration, nil
}

type session struct {
	*server
	fault                       fault // of its backend
	dialedAt, opened, lastReset time.Duration
	isBroken                    bool // the driver has detected a failure
}

func (c *session) addOpenCount(change int64) {
	if c.open.Add(change); c.dialedAt >= c.fault.start {
		c.openSinceFault.Add(change)
	}
}

// ExecContext runs a write whose only argument is its duration.
func (c *session) ExecContext(ctx context.Context, _ string, args []driver.NamedValue) (driver.Result, error) {
	if c.fault.sessions != demoted || c.getElapsed() < c.fault.start || c.opened >= c.fault.end {
		return driver.ResultNoRows, c.runCall(ctx, time.Duration(args[0].Value.(int64)))
	}
	if err := c.runCall(ctx, roundTrip); err != nil {
		return nil, err
	}
	if c.driver.closesOnReadOnly {
		c.isBroken = true
		return nil, driver.ErrBadConn
	}
	return nil, c.driver.errReadOnly
}

func (c *session) Ping(ctx context.Context) error { return c.runCall(ctx, roundTrip) }

func (c *session) runCall(ctx context.Context, duration time.Duration) error {
	if c.isBroken {
		return driver.ErrBadConn
	}
	until, failure := c.computeCallResult(c.getElapsed(), duration)
	cancelled := c.waitUntil(ctx, until)
	if cancelled != nil && c.driver.cancelsByRoundTrip {
		until, failure = c.computeCallResult(c.getElapsed(), roundTrip)
		c.sleepUntil(until)
	} else if cancelled != nil {
		failure = nil
	}
	c.isBroken = failure != nil || cancelled != nil && !c.driver.survivesCancel
	if failure != nil {
		return failure
	}
	return cancelled
}

// computeCallResult returns the end time and the error of a call that starts at now.
func (c *session) computeCallResult(now, duration time.Duration) (time.Duration, error) {
	f := c.fault
	switch isAffected := c.opened < f.start && now+duration > f.start; {
	case f.sessions == killed && isAffected:
		return max(now+roundTrip, f.start), c.driver.errConnLost
	case f.sessions == unresponsive && isAffected:
		return now + tcpTimeout, errTimedOut
	case f.sessions == stalled:
		return f.computeEndWithStall(now, duration), nil
	case f.sessions == slowed && f.isActiveAt(now):
		return now + slowdown*duration, nil
	}
	return now + duration, nil
}

func (c *session) ResetSession(ctx context.Context) error {
	now := c.getElapsed()
	if c.driver.checksSocketOnReset && c.fault.sessions == killed && c.opened < c.fault.start && now >= c.fault.start {
		c.isBroken = true
	}
	if c.driver.pingsOnReset && now-c.lastReset > time.Second && c.Ping(ctx) != nil {
		c.isBroken = true
	}
	if c.lastReset = c.getElapsed(); c.isBroken {
		return driver.ErrBadConn
	}
	return nil
}

func (c *session) IsValid() bool { return !c.isBroken || !c.driver.reportsValidity }

func (c *session) Close() error {
	c.addOpenCount(-1)
	c.closes.Add(1)
	return nil
}

func (c *session) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }

func (c *session) Begin() (driver.Tx, error) { return nil, errors.ErrUnsupported }

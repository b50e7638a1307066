package pool

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/logging"
)

// cancelGracePeriod is how long a driver has to return after its context ends. Without it, every
// timeout would abandon a call that was about to return.
const cancelGracePeriod = 10 * time.Millisecond

// task is a driver call on its own goroutine. The pool abandons it at its timeout, so callers' deadlines
// hold even if the driver ignores contexts. The task owns conn.session until run returns.
type task struct {
	name    string // for errors and logs
	conn    *pooledConn
	run     func(context.Context) error
	timeout time.Duration // 0 for none
	// canExtendLocked, if not nil, is asked at the timeout, and then each second, whether run may continue.
	canExtendLocked func(now clock.Instant) bool

	ctx       context.Context
	cancel    context.CancelCauseFunc
	timer     *time.Timer
	startedAt clock.Instant

	done        chan struct{} // closed when the pool has processed err
	err         error         // run's result, or the timeout error if the task was abandoned
	hasReturned bool          // run has returned
}

// connTask is a *dialTask, *checkTask or *closeTask, or the plain *task of a rotation's trial.
type connTask interface{ getTask() *task }

func (t *task) getTask() *task { return t }

func (t *task) newTimeoutError() error {
	return fmt.Errorf("pool: %s took longer than %v: %w", t.name, t.timeout, context.DeadlineExceeded)
}

// startTaskLocked calls the task's run function with a context derived from ctx. It reports to
// p.onTaskEndLocked when run returns, and before that if the task is abandoned.
func (p *pool) startTaskLocked(ctx context.Context, owner connTask, now clock.Instant) {
	t := owner.getTask()
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.startedAt = now
	t.done = make(chan struct{})
	ctx, stopDeadline := t.ctx, context.CancelFunc(func() {})
	switch {
	case t.timeout == 0:
	case t.canExtendLocked != nil: // A context's deadline cannot be extended, so the timer cancels instead.
		p.setTaskTimerLocked(owner, t.timeout)
	default:
		ctx, stopDeadline = context.WithTimeout(ctx, t.timeout)
		p.setTaskTimerLocked(owner, max(t.timeout, t.timeout+cancelGracePeriod)) // The sum may overflow.
	}
	go func() {
		err := error(&logging.PanicError{Call: t.name, Value: "goroutine exited"}) // Reported after runtime.Goexit.
		defer func() {
			stopDeadline()
			p.completeTask(owner, err)
		}()
		err = p.log.CallWithRecover(t.name, func() error { return t.run(ctx) })
	}()
}

func (p *pool) completeTask(owner connTask, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := owner.getTask()
	t.cancel(nil)
	if t.timer != nil {
		t.timer.Stop()
	}
	t.hasReturned = true
	if !isDone(t.done) {
		t.err = err
	}
	p.onTaskEndLocked(owner, p.clock.Now())
}

// setTaskTimerLocked runs handleTaskTimeout after delay, and replaces any earlier setting.
func (p *pool) setTaskTimerLocked(owner connTask, delay time.Duration) {
	if t := owner.getTask(); t.timer == nil {
		t.timer = time.AfterFunc(delay, func() { p.handleTaskTimeout(owner) })
	} else {
		t.timer.Reset(delay)
	}
}

func (p *pool) handleTaskTimeout(owner connTask) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := owner.getTask()
	now := p.clock.Now()
	switch {
	case isDone(t.done):
	case t.canExtendLocked == nil || t.ctx.Err() != nil:
		const message = "pool: abandoned a call that exceeded its timeout; " +
			"the network or the server may be unresponsive"
		p.recordFaultLocked(abandonIncident, now, message,
			slog.String("call", t.name), slog.Duration("timeout", t.timeout))
		p.abandonTaskLocked(owner, now)
	case t.canExtendLocked(now):
		t.timer.Reset(time.Second)
	default:
		t.cancel(t.newTimeoutError())
		t.timer.Reset(cancelGracePeriod)
	}
}

// abandonTaskLocked frees the task's slot and reports the task as timed out, while run continues.
func (p *pool) abandonTaskLocked(owner connTask, now clock.Instant) {
	t := owner.getTask()
	t.err = t.newTimeoutError()
	p.setStateLocked(t.conn, stateAbandoned)
	p.onTaskEndLocked(owner, now)
}

// waitForDone blocks until done is closed or ctx ends, and reports whether done is closed.
func waitForDone(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return isDone(done)
	}
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

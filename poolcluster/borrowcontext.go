package poolcluster

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/pool/pool/internal/session"
)

// borrowContext is a caller's context that also ends with period. It derives a context only when Done is
// called, so a borrow that does not wait pays for none.
type borrowContext struct {
	context.Context
	period context.Context

	once    sync.Once
	derived atomic.Pointer[derivedContext]
}

type derivedContext struct {
	context.Context
	cancel        context.CancelCauseFunc
	stopAfterFunc func() bool
}

func (c *borrowContext) Done() <-chan struct{} {
	c.once.Do(func() {
		ctx, cancel := context.WithCancelCause(c.Context)
		stop := context.AfterFunc(c.period, func() { cancel(session.ErrRerouted) })
		c.derived.Store(&derivedContext{ctx, cancel, stop})
	})
	return c.getCurrent().Done()
}

func (c *borrowContext) Err() error        { return c.getCurrent().Err() }
func (c *borrowContext) Value(key any) any { return c.getCurrent().Value(key) }

func (c *borrowContext) getCurrent() context.Context {
	if derived := c.derived.Load(); derived != nil {
		return derived.Context
	}
	return c.Context
}

// release frees the derived context after the borrow, and reports whether that had ended.
func (c *borrowContext) release() (hadEnded bool) {
	c.once.Do(func() {})
	derived := c.derived.Load()
	if derived == nil {
		return false
	}
	hadEnded = derived.Err() != nil
	derived.stopAfterFunc()
	derived.cancel(nil)
	return hadEnded
}

package poolcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/topology"
)

// defaultMaxWait is how long a caller with no deadline waits for a primary.
const defaultMaxWait = 30 * time.Second

// errChooseAgain means that the member's state changed during a borrow. It is never wrapped.
var errChooseAgain = errors.New("poolcluster: the member's state has changed")

// call is one caller's search for a connection.
type call struct {
	ctx       context.Context
	mark      topology.Mark
	startedAt time.Time
	failed    []int // the members whose borrow has failed since the caller last waited
	lastErr   error // of the last of those
}

// Borrow implements session.Router.
func (c *cluster) Borrow(ctx context.Context) (_ *session.Session, isPrimary bool, _ error) {
	call := call{ctx: ctx, mark: getMark(ctx), startedAt: time.Now()}
	for now := call.startedAt; ; now = time.Now() {
		if c.lifetime.Err() != nil {
			return nil, false, pool.ErrClosed
		}
		s := c.latest.Load()
		if call.mark.IsReadOnly || !s.isPrimaryAnswering() {
			c.demandCount.Add(1)
		}
		index := c.selectMember(s, &call, now)
		if index == topology.NoMember {
			if isFinal(call.lastErr) {
				return nil, false, call.lastErr
			}
			if err := c.waitForPrimary(s, &call); err != nil {
				return nil, false, err
			}
			call.failed = nil
			continue
		}
		borrowed, err := c.borrowFrom(s, index, &call)
		switch {
		case err == nil:
			return borrowed, index == s.Primary, nil
		case ctx.Err() != nil && errors.Is(err, errChooseAgain):
			return nil, false, ctx.Err()
		case ctx.Err() != nil || errors.Is(err, ErrNoPrimary):
			return nil, false, err
		case errors.Is(err, errChooseAgain):
			continue
		case index != s.Primary && !isFinal(err):
			requestPoll(c.hosts[index].faults)
		}
		call.failed = append(call.failed, index)
		call.lastErr = err
		if index == s.Primary && (isFinal(err) || c.isStillPrimary(&call, index)) {
			return nil, false, err
		}
	}
}

// isFinal reports whether err is a member's own decision, which waiting for a failover would only overrule.
func isFinal(err error) bool {
	_, isHookError := errors.AsType[*session.HookError](err)
	return isHookError || errors.Is(err, pool.ErrLimitReached) || errors.Is(err, pool.ErrClosed)
}

// selectMember returns a replica for a marked call, or else the primary, or else topology.NoMember.
func (c *cluster) selectMember(s *snapshot, call *call, now time.Time) int {
	if call.mark.IsReadOnly {
		candidates := make([]int, 0, 8) // The capacity keeps it on the stack.
		for i := range c.hosts {
			if i != s.Primary && c.mayServe(s, i, call.mark, now) && !slices.Contains(call.failed, i) {
				candidates = append(candidates, i)
			}
		}
		if len(candidates) > 0 {
			return s.SelectReplica(candidates, func(index int) topology.Load { return c.hosts[index].getLoad(now) })
		}
	}
	if slices.Contains(call.failed, s.Primary) {
		return topology.NoMember
	}
	return s.Primary
}

func (h *host) getLoad(now time.Time) (load topology.Load) {
	load.CallCount, load.IsSaturated = h.pool.GetLoad()
	if startedAt := h.pollStart.Load(); startedAt != nil {
		load.PollAge = now.Sub(*startedAt)
	}
	return load
}

// mayServe distrusts a replica that has lost a connection since its poll, because it may have restarted at
// an earlier position.
func (c *cluster) mayServe(s *snapshot, index int, mark topology.Mark, now time.Time) bool {
	return index == s.Primary ||
		s.MayServe(index, mark, now) && s.hosts[index].connCounts.dead == c.sessions[index].DeadConnCount()
}

// borrowFrom returns errChooseAgain if the member at index stops qualifying before it has a connection.
func (c *cluster) borrowFrom(s *snapshot, index int, call *call) (*session.Session, error) {
	ctx, memberPool := &borrowContext{Context: call.ctx, period: s.hosts[index].period}, c.sessions[index].Pool
	if index == s.Primary && !s.HasPrimary() {
		// The primary is unreachable, so this wait is one for a primary.
		var cancel context.CancelFunc
		ctx.Context, cancel = call.withMaxWait()
		defer cancel()
	}
	borrowed, err := memberPool.Borrow(ctx)
	wasInterrupted := ctx.release()
	switch {
	case err != nil && ctx.Context.Err() != nil:
		if latest := c.latest.Load(); index == s.Primary && !latest.HasPrimary() {
			return nil, c.newNoPrimaryError(latest, call.ctx.Err())
		}
		return nil, err
	case err != nil && wasInterrupted:
		return nil, errChooseAgain
	case err != nil:
		return nil, err
	}
	borrowed.SetBorrowContext(call.ctx)

	// A poll vouches only for the connections that were open before it. A later one may have reached a
	// replica that has restarted since.
	s = c.latest.Load()
	if index != s.Primary && borrowed.GetNumber() > s.hosts[index].connCounts.opened {
		s, err = c.waitForPoll(call.ctx, index, c.hosts[index].requests)
	}
	if err != nil || index != s.Primary && !c.mayServe(s, index, call.mark, time.Now()) {
		memberPool.Return(borrowed)
		return nil, errChooseAgain
	}
	return borrowed, nil
}

// isStillPrimary is for a failed borrow, and reports whether the next poll finds the primary's server
// responding. If it does not, a promotion may follow.
func (c *cluster) isStillPrimary(call *call, index int) bool {
	ctx, cancel := call.withMaxWait()
	defer cancel()
	s, _ := c.waitForPoll(ctx, index, c.hosts[index].faults) // After a timeout, the previous poll decides.
	m := s.Members[index]
	isResponding := m.PollErr == nil || m.Failure == topology.Refused || m.Failure == topology.LoginRefused
	return index == s.Primary && isResponding
}

// waitForPoll asks on requests for a new poll of the member at index, and waits for its result.
func (c *cluster) waitForPoll(ctx context.Context, index int, requests chan<- struct{}) (*snapshot, error) {
	pollCount := c.hosts[index].pollCount.Load()
	requestPoll(requests)
	for {
		s := c.latest.Load()
		if s.hosts[index].pollNumber > pollCount {
			return s, nil
		}
		if err := c.waitForNext(ctx, s); err != nil {
			return s, err
		}
	}
}

// waitForPrimary waits for the snapshot after s, in which call has found no member.
func (c *cluster) waitForPrimary(s *snapshot, call *call) error {
	if s.needsOperator() {
		return c.newNoPrimaryError(s, nil)
	}
	ctx, cancel := call.withMaxWait()
	defer cancel()
	err := c.waitForNext(ctx, s)
	if err == nil || errors.Is(err, pool.ErrClosed) {
		return err
	}
	return c.newNoPrimaryError(s, call.ctx.Err())
}

func (c *call) withMaxWait() (context.Context, context.CancelFunc) {
	if _, hasDeadline := c.ctx.Deadline(); hasDeadline {
		return c.ctx, func() {}
	}
	return context.WithDeadline(c.ctx, c.startedAt.Add(defaultMaxWait))
}

// waitForNext returns nil once s is outdated.
func (c *cluster) waitForNext(ctx context.Context, s *snapshot) error {
	select {
	case <-s.outdated:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	case <-c.lifetime.Done():
		return pool.ErrClosed
	}
}

// MayServe implements session.Router.
func (c *cluster) MayServe(ctx context.Context, member *session.Shared) bool {
	return c.mayServe(c.latest.Load(), slices.Index(c.sessions, member), getMark(ctx), time.Now())
}

// CheckMember implements session.Router. A primary that was made read-only before its replacement counts as a
// replica, but would still commit its open transactions, which the new primary never gets.
func (c *cluster) CheckMember(member *session.Shared, wasPrimary bool) error {
	s := c.latest.Load()
	index := slices.Index(c.sessions, member)
	hasOtherPrimary := s.Primary != index && s.Primary != topology.NoMember
	if s.Members[index].IsReplaced || wasPrimary && hasOtherPrimary {
		return fmt.Errorf("poolcluster: the call was not sent: %s has been replaced as the primary",
			c.hosts[index].name)
	}
	return nil
}

// Members implements session.Router.
func (c *cluster) Members() []*session.Shared { return c.sessions }

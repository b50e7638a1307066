package session

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// rerouteInterval is long, because each reroute costs one of a caller's three attempts.
const rerouteInterval = time.Second

var errOtherMember = errors.New("pool: the call was not sent: its connection's host may not serve its context; " +
	"under a wrapper, pass the context of a sql.Conn to each of its calls")

// ErrRerouted is the cause with which a Router cancels a borrow that it will repeat on another member.
var ErrRerouted = errors.New("pool: the call has moved to another member")

// RouteKey is the context key of the mark by which a Router chooses. The mark must be comparable.
type RouteKey struct{}

// Router chooses among the pools of a cluster for a Handle.
type Router interface {
	// Borrow returns a session of a member that may serve ctx, and whether that member is the primary.
	Borrow(ctx context.Context) (s *Session, isPrimary bool, err error)
	// MayServe reports whether member may serve a call with ctx. A handle under a wrapper asks before
	// each call outside a transaction, because the call may be from a new caller.
	MayServe(ctx context.Context, member *Shared) bool
	// CheckMember returns an error if nothing may be sent to member, as to a replaced primary. wasPrimary
	// is Borrow's result.
	CheckMember(member *Shared, wasPrimary bool) error
	// Members lists every member.
	Members() []*Shared
}

// Open is OpenOnPool for a cluster.
func Open(h *Handle, router Router, origin Origin) error {
	h.router = router
	return h.open(origin)
}

// hasNewMark is for a handle that sql.DB has reused without ResetSession, where another mark shows a new
// caller. After a statement that left state, the call could instead be the one that the state was set for.
func (h *Handle) hasNewMark(ctx context.Context) bool {
	borrow := &h.session.borrow
	return h.router != nil && h.lastCaller == dbCaller && !borrow.leftState &&
		ctx.Value(RouteKey{}) != borrow.ctx.Value(RouteKey{})
}

// isDueToReroute reports whether such a handle has kept marked calls on one member for rerouteInterval.
// Under steady load they would otherwise never leave a slow replica, or the primary.
func (h *Handle) isDueToReroute(ctx context.Context) bool {
	if h.router == nil || ctx.Value(RouteKey{}) == nil {
		return false
	}
	borrow, now := &h.session.borrow, h.shared.Clock.Now()
	borrow.rerouteAt = cmp.Or(borrow.rerouteAt, now.Add(rerouteInterval))
	return now >= borrow.rerouteAt
}

// matchMember refuses the call with ctx if the member that the handle has borrowed from may not serve it.
func (h *Handle) matchMember(ctx context.Context) error {
	mayBeNewCaller := !h.isDirect && ctx != sameCaller && !h.session.isInTx()
	if h.router != nil && mayBeNewCaller && (!h.router.MayServe(ctx, h.shared) || h.checkMember() != nil) {
		return h.refuse(errOtherMember)
	}
	return h.checkMember()
}

func (h *Handle) checkMember() error {
	if h.router == nil {
		return nil
	}
	return h.router.CheckMember(h.shared, h.isOnPrimary)
}

// listOtherMembers returns the pools, apart from h.shared, in whose caches a sql.Stmt can have statements.
func (h *Handle) listOtherMembers() (others []*Shared) {
	if h.router != nil {
		for _, member := range h.router.Members() {
			if member != h.shared {
				others = append(others, member)
			}
		}
	}
	return others
}

// SetFaultChannel has a value sent to faults, if it has room, whenever a connection dies, times out or has
// a write refused. It reports false, and does nothing, if a channel is already set.
func (s *Shared) SetFaultChannel(faults chan<- struct{}) bool {
	return s.faults.CompareAndSwap(nil, &faults)
}

func (s *Shared) signalFault() {
	if faults := s.faults.Load(); faults != nil {
		select {
		case *faults <- struct{}{}:
		default:
		}
	}
}

// OpenedConnCount returns how many connections have been opened.
func (s *Shared) OpenedConnCount() uint64 { return s.openedConnCount.Load() }

// GetNumber returns the value of Shared.OpenedConnCount just after the session was opened.
func (s *Session) GetNumber() uint64 { return s.number }

// SetBorrowContext replaces the context with which a Router has borrowed s by the caller's own.
func (s *Session) SetBorrowContext(ctx context.Context) { s.borrow.ctx = ctx }

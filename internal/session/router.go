package session

import "context"

// Router chooses among the pools of a cluster for a Handle.
type Router interface {
	// Borrow returns a session of a member that may serve ctx.
	Borrow(ctx context.Context) (*Session, error)
	// MayServe reports whether member may serve a call with ctx. A handle under a wrapper asks before
	// each call outside a transaction, because the call may be from a new caller.
	MayServe(ctx context.Context, member *Shared) bool
	// CheckMember returns an error if nothing may be sent to member, as to a replaced primary.
	CheckMember(member *Shared) error
	// Members lists every member.
	Members() []*Shared
}

// Open is OpenOnPool for a cluster.
func Open(h *Handle, router Router, origin Origin) error {
	h.router = router
	return h.open(origin)
}

func (h *Handle) canMemberServe(ctx context.Context) bool {
	return h.router == nil || h.router.MayServe(ctx, h.shared)
}

func (h *Handle) checkMember() error {
	if h.router == nil {
		return nil
	}
	return h.router.CheckMember(h.shared)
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

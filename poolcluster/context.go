package poolcluster

import (
	"context"
	"time"

	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/topology"
)

// ReadOnly marks ctx as a read that a replica may serve, if its lag is at most [WithMaxLag]. If no replica
// qualifies, the primary serves it. With no primary, the max lag is ignored.
//
// The mark applies to every call made with ctx or a context derived from it. A write with a marked context
// may reach a replica, and fail there.
func ReadOnly(ctx context.Context) context.Context {
	mark := getMark(ctx)
	mark.IsReadOnly = true
	return withMark(ctx, mark)
}

// ReadAfter is [ReadOnly] for a read that must see every transaction whose commit had returned before t.
// Nested marks keep the later time. A time from another process requires synchronized clocks. With no
// primary, the call uses a replica that is known to qualify, or else waits as a write does.
func ReadAfter(ctx context.Context, t time.Time) context.Context {
	if mark := getMark(ctx); mark.HasAfter && mark.After.After(t) {
		return ctx
	}
	return withMark(ctx, topology.Mark{IsReadOnly: true, HasAfter: true, After: t})
}

// Primary removes the mark of [ReadOnly] or [ReadAfter], so that a call with the result runs on the primary.
func Primary(ctx context.Context) context.Context {
	return context.WithValue(ctx, session.RouteKey{}, nil)
}

func withMark(ctx context.Context, mark topology.Mark) context.Context {
	return context.WithValue(ctx, session.RouteKey{}, mark)
}

func getMark(ctx context.Context) topology.Mark {
	mark, _ := ctx.Value(session.RouteKey{}).(topology.Mark)
	return mark
}

package session

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// missingContext stands in for the context of a call that has none. Its values differ in name only.
type missingContext struct {
	context.Context
	name string
}

var (
	// noContext is passed on by the methods that take no context, so that they can be told from the rest.
	noContext context.Context = missingContext{context.Background(), "no context"}
	// sameCaller is for a call without a context that is known to come from the current borrower.
	sameCaller context.Context = missingContext{context.Background(), "same caller"}
)

// withValuesOf returns ctx with the values of borrower in front of its own. Both contexts must belong to
// the same caller.
func withValuesOf(ctx, borrower context.Context) context.Context {
	return mergedContext{ctx, context.WithoutCancel(borrower)}
}

type mergedContext struct {
	context.Context
	values context.Context
}

func (c mergedContext) Value(key any) any {
	// A borrower with no mark has chosen the primary.
	if value := c.values.Value(key); value != nil || key == (RouteKey{}) {
		return value
	}
	return c.Context.Value(key)
}

// dialContext is the context of the driver's Connect. It has no caller's values,
// and records the keys that are looked up in it.
type dialContext struct {
	context.Context
	mu   sync.Mutex
	keys []any // distinct and comparable
}

type poolDialKey struct{}

// isPoolDial reports whether ctx belongs to a dial of an outer pool.
func isPoolDial(ctx context.Context) bool { return ctx.Value(poolDialKey{}) != nil }

func (c *dialContext) Value(key any) any {
	if key == (poolDialKey{}) {
		return key
	}
	c.mu.Lock()
	c.keys = appendKey(c.keys, key)
	c.mu.Unlock()
	return c.Context.Value(key)
}

func appendKey(keys []any, key any) []any {
	// maxKeys bounds the memory if a driver keeps the context and looks up ever new keys.
	const maxKeys = 32
	if len(keys) < maxKeys && reflect.ValueOf(key).Comparable() && !slices.Contains(keys, key) {
		return append(keys, key)
	}
	return keys
}

// recordLoginKeys remembers the keys from which the driver may have read a login during a dial.
func (s *Session) recordLoginKeys(dial *dialContext) {
	dial.mu.Lock()
	defer dial.mu.Unlock()
	if keys := s.dialect.SelectLoginKeys(s.conn, dial.keys); len(keys) > 0 {
		s.shared.loginKeys.Store(&keys)
	}
}

// refuseLoginInContext fails a caller whose context asks the driver for a login
// of its own, as godror.ContextWithUserPassw does. A pooled connection would
// ignore that, and run the caller's statements as the DSN's user.
func (s *Shared) refuseLoginInContext(ctx context.Context) error {
	if keys := s.loginKeys.Load(); keys != nil {
		for _, key := range *keys {
			if ctx.Value(key) != nil {
				return fmt.Errorf("pool: the context has a value for %T, from which the driver reads a "+
					"per-request login in Connect; pooled connections are shared between callers, "+
					"so use one pool for each login", key)
			}
		}
	}
	return nil
}

// lookupCounter counts the lookups of the application's keys in a context.
type lookupCounter struct {
	context.Context
	hits, misses atomic.Int32
}

// BackgroundKey marks the context of a background caller.
type BackgroundKey struct{}

func (c *lookupCounter) Value(key any) any {
	value := c.Context.Value(key)
	switch key.(type) {
	case BackgroundKey, RouteKey, *int: // the pool's own keys, and package context's
	default:
		if value == nil {
			c.misses.Add(1)
		} else {
			c.hits.Add(1)
		}
	}
	return value
}

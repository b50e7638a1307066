package stmtcache

import (
	"errors"
	"slices"
)

// origin is the circumstances in which a statement was parsed.
//
// database/sql prepares a sql.Stmt once on each connection. Preparing it again there is
// equivalent only if the origin is the same. Otherwise the statement is pinned, and if it
// has been closed all the same, Prepare fails.
type origin struct {
	epoch     uint64 // unique to a connection, until Reset
	scope     string // the last SQL that changed name resolution, such as a USE
	hadEffect bool   // the prepare executed something, which another must not repeat
}

var errCannotReprepare = errors.New("pool: this connection no longer caches the sql.Stmt's statement, and " +
	"preparing it again would repeat an effect, or change its meaning after USE or ALTER SESSION; call Prepare again")

// canReproduce reports whether a statement with origin o may be prepared again now. That is so
// if o is from another connection, since database/sql could then prepare it here for the first time.
func (c *Cache) canReproduce(o *origin) bool {
	return o == nil || o.epoch != c.origin.epoch || *o == c.origin
}

// RecordParse sets the origin of a sql.Stmt's statement, unless it has one.
func (c *Cache) RecordParse(e *Entry, hadEffect bool) {
	if e.origin == nil && e.record != nil && !e.isAuto {
		e.origin = &origin{c.origin.epoch, c.origin.scope, hadEffect}
		e.record.lastOrigin.Store(e.origin)
	}
}

// SetScope records that the application has changed name resolution with the SQL scope,
// and pins the statements that were parsed under another.
func (c *Cache) SetScope(scope string) {
	c.initLists()
	c.origin.scope = scope
	// If the pinned list fills up, hot statements are the least likely to be evicted.
	for _, s := range []*lruList{&c.cold, &c.unexecuted, &c.hot} {
		for _, e := range slices.Collect(s.All()) {
			c.Put(e, e.usedAt)
		}
	}
}

// Reset is InvalidateAll for a hook, after which every statement may be prepared again.
func (c *Cache) Reset() {
	c.InvalidateAll()
	c.origin = origin{epoch: c.minGeneration}
}

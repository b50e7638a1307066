// Package stmtcache caches one connection's prepared statements between borrows.
//
// It exists because database/sql prepares an open sql.Stmt again on each new
// handle. A server fixes types and literals when it parses, so an old statement is
// never equivalent to a new one with the same SQL. Hence the rule that no sql.Stmt
// gets a statement that was prepared before it was.
//
// The pool never sees a sql.Stmt close, so it evicts by use. An evicted statement
// stays open until the connection's owner closes it, which is a round trip.
package stmtcache

import (
	"database/sql/driver"
	"math"
	"slices"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/list"
)

const (
	// DefaultCapacity is how many statements a connection caches on most servers.
	DefaultCapacity = 512
	// maxGrowth bounds how far CanGrow raises the capacity, and with it a connection's memory on the server.
	maxGrowth = 32 * DefaultCapacity
	// maxAutoAge bounds how long an AutoPrepare statement can miss another client's schema change.
	maxAutoAge = time.Minute
)

// Counts holds a cache's counters.
type Counts struct {
	Hits, Misses int64
	Evictions    int64 // for capacity or for disuse
	Overflows    int64 // of hot statements, for a capacity that cannot grow
}

// Cache is not safe for concurrent use.
type Cache struct {
	// UnlimitedColdEntries lifts the limit of the cold list. Set it before any use.
	UnlimitedColdEntries bool
	// CanGrow adds capacity for each sql.Stmt that proves to have outlived its statement.
	// database/sql keeps a statement for every open sql.Stmt. Set it before any use.
	CanGrow bool

	registry                         *QueryRegistry
	capacity                         int
	growth                           int    // added to capacity
	minGeneration, minAutoGeneration uint64 // entries below these are stale on this connection
	checkedGenerations               uint64 // the sum of all minimum generations at the last EvictExpired
	origin                           origin // of a statement that is prepared now
	counts                           Counts
	*lruLists                        // nil until a statement is cached
}

// lruList holds one class of statements, least recently used first.
type lruList struct {
	list.List[*Entry]
	limit     int
	maxUnused time.Duration
}

// lruLists holds the statements that are not in use:
//
//   - unexecuted: not executed since sql.DB.Prepare, so the sql.Stmt is probably still open.
//   - cold: executed once. The low limit keeps prepare-execute-close code from filling the server.
//   - hot: executed repeatedly, so the sql.Stmt is probably being kept open.
//   - auto: of kind AutoPrepare.
//   - pinned: kept because they cannot be prepared again; see origin.
//   - pendingClose: evicted or invalidated.
type lruLists struct {
	byQuery                                           map[string][]*Entry // also those in use
	unexecuted, cold, hot, auto, pinned, pendingClose lruList
	count, bytes                                      int // of the cached statements, and of their queries
}

// New returns an empty cache.
func New(capacity int, registry *QueryRegistry) Cache {
	return Cache{capacity: capacity, registry: registry, origin: origin{epoch: registry.nextGeneration()}}
}

func (c *Cache) initLists() {
	if c.lruLists != nil {
		return
	}
	c.lruLists = &lruLists{
		byQuery:    map[string][]*Entry{},
		unexecuted: lruList{limit: 64, maxUnused: 10 * time.Second},
		cold:       lruList{limit: 3, maxUnused: 10 * time.Second},
		hot:        lruList{limit: math.MaxInt, maxUnused: 10 * time.Minute},
		auto:       lruList{limit: 32, maxUnused: maxAutoAge},
		pinned:     lruList{limit: 64, maxUnused: math.MaxInt64},
	}
	if c.UnlimitedColdEntries {
		c.unexecuted.limit = c.capacity
		c.cold.limit = c.capacity
	}
}

// IsEnabled reports whether the cache accepts statements.
func (c *Cache) IsEnabled() bool { return c.capacity > 0 && !c.registry.disabled.Load() }

// Prepare calls prepare, and returns an entry for the statement, which is then in use.
// It fails without that call if the statement would differ from the one that it replaces.
func (c *Cache) Prepare(
	query string, kind Kind, now clock.Instant, prepare func() (driver.Stmt, error),
) (_ *Entry, err error) {
	e := &Entry{Query: query, isAuto: kind == AutoPrepare, preparedAt: now}
	e.element.Value = e
	if kind != Uncached {
		// Acquiring the record first ensures that an invalidation during the prepare is not missed.
		e.record = c.registry.acquire(query)
		e.generation = c.registry.nextGeneration()
	}
	if kind == Reprepare && !c.canReproduce(e.record.lastOrigin.Load()) {
		err = errCannotReprepare
	} else {
		e.Stmt, err = prepare()
	}
	if err != nil {
		c.registry.release(e.record)
		return nil, err
	}
	c.counts.Misses++
	switch {
	case kind == Uncached:
		return e, nil
	case kind == InitialPrepare:
		e.record.recordInitialPrepare(e.generation)
	case kind == Reprepare && c.CanGrow && e.record.hasOutlivedStatement():
		c.growth = min(c.growth+1, maxGrowth)
		e.record.executions.Store(hotExecutions)
	}
	c.initLists()
	c.byQuery[query] = append(c.byQuery[query], e)
	return e, nil
}

// Take returns a cached statement of kind Reprepare or AutoPrepare, or nil. A signature of 0 matches any.
func (c *Cache) Take(query string, kind Kind, signature ArgSignature, now clock.Instant) *Entry {
	if c.lruLists == nil {
		return nil
	}
	for _, e := range slices.Backward(c.byQuery[query]) {
		if !c.isCached(e) || e.isAuto != (kind == AutoPrepare) {
			continue
		}
		isTooOld := e.isAuto && now >= e.preparedAt.Add(maxAutoAge)
		switch {
		case isTooOld || !c.isCurrent(e):
			c.move(e, &c.pendingClose)
		case signature == 0 || e.ArgSignature == 0 || e.ArgSignature == signature:
			c.move(e, nil)
			c.counts.Hits++
			return e
		}
	}
	return nil
}

// Put ends the use of a statement. It is cached if that is safe, and otherwise awaits closing.
func (c *Cache) Put(e *Entry, now clock.Instant) {
	c.initLists()
	to := c.selectList(e)
	e.usedAt = now
	c.move(e, to)
	if to == &c.pendingClose {
		return
	}
	if to.Len() > to.limit {
		c.evict(to.Front(), now)
	}
	c.evictOverCapacity(e)
}

func (c *Cache) selectList(e *Entry) *lruList {
	switch {
	case e.record == nil || e.IsUncacheable || !c.isCurrent(e):
		return &c.pendingClose
	case !c.canReproduce(e.origin) && c.pinned.Len() < c.pinned.limit:
		return &c.pinned
	case !c.IsEnabled():
		return &c.pendingClose
	case e.isAuto:
		return &c.auto
	case e.record.isHot():
		return &c.hot
	case e.record.executions.Load() == 0:
		return &c.unexecuted
	}
	return &c.cold
}

func (c *Cache) isCached(e *Entry) bool { return e.lruList != nil && e.lruList != &c.pendingClose }

// move appends e to a list, or marks it as in use if to is nil.
func (c *Cache) move(e *Entry, to *lruList) {
	if c.isCached(e) {
		c.count--
		c.bytes -= len(e.Query)
	}
	if e.lruList != nil {
		e.lruList.Remove(&e.element)
	}
	e.lruList = to
	if to != nil {
		to.PushBack(&e.element)
	}
	if c.isCached(e) {
		c.count++
		c.bytes += len(e.Query)
	}
}

// HasSingleOwner reports whether only one sql.Stmt can ever have had the query of e.
func (c *Cache) HasSingleOwner(e *Entry) bool {
	return e.record != nil && !e.isAuto && e.record.prepares.Load() == 1 && !c.registry.hasEvictedRecords.Load()
}

// Find returns an open statement for query that is not in use, or nil.
func (c *Cache) Find(query string) *Entry {
	if c.lruLists != nil {
		for _, e := range c.byQuery[query] {
			if e.lruList != nil {
				return e
			}
		}
	}
	return nil
}

// CountQueries returns the number of queries with an open cacheable statement, in use or not.
func (c *Cache) CountQueries() int {
	if c.lruLists == nil {
		return 0
	}
	return len(c.byQuery)
}

// Counts returns the counts since the last TakeCounts.
func (c *Cache) Counts() Counts { return c.counts }

// TakeCounts returns the counts since it was last called.
func (c *Cache) TakeCounts() Counts {
	counts := c.counts
	c.counts = Counts{}
	return counts
}

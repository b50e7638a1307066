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
	"errors"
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
	// bytesPerStatement, times the capacity, bounds the total length of the cached
	// queries. Without it, generated bulk INSERTs could hold gigabytes.
	bytesPerStatement = 8 << 10
	// maxAutoAge bounds how long an AutoPrepare statement can miss another client's schema change.
	maxAutoAge = time.Minute
)

// Counts holds a cache's counters.
type Counts struct {
	Hits, Misses int64
	Evictions    int64 // for capacity or for disuse
	Overflows    int64 // of hot statements, for a capacity that cannot grow
}

// lruList holds one class of statements, least recently used first.
type lruList struct {
	list.List[*Entry]
	limit     int
	maxUnused time.Duration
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
	pinnedGeneration                 uint64 // entries below it are pinned
	counts                           Counts
	*lruLists                        // nil until a statement is cached
}

// lruLists holds the statements that are not in use:
//
//   - hot: executed repeatedly since sql.DB.Prepare, so the sql.Stmt is probably open.
//   - cold: not yet. The low limit keeps prepare-execute-close code from filling the server.
//   - auto: of kind AutoPrepare.
//   - pinned: see PinAll.
//   - pendingClose: evicted or invalidated.
type lruLists struct {
	byQuery                               map[string][]*Entry // also those in use
	hot, cold, auto, pinned, pendingClose lruList
	bytes                                 int // total length of the cached queries
}

func (s *lruLists) getCachedLists() [4]*lruList {
	return [...]*lruList{&s.cold, &s.auto, &s.hot, &s.pinned}
}

// New returns an empty cache.
func New(capacity int, registry *QueryRegistry) Cache {
	return Cache{capacity: capacity, registry: registry}
}

// IsEnabled reports whether the cache accepts statements.
func (c *Cache) IsEnabled() bool { return c.capacity > 0 && !c.registry.disabled.Load() }

// Prepare calls prepare, and returns an entry for the statement, which is then in use.
func (c *Cache) Prepare(query string, kind Kind, now clock.Instant, prepare func() (driver.Stmt, error)) (*Entry, error) {
	e := &Entry{Query: query, isAuto: kind == AutoPrepare, preparedAt: now}
	if kind != Uncached {
		// Acquiring the record first ensures that an invalidation during the prepare is not missed.
		e.record, e.generation = c.registry.acquire(query), c.registry.nextGeneration()
	}
	stmt, err := prepare()
	if err != nil {
		if e.record != nil {
			c.registry.release(e.record)
		}
		return nil, err
	}
	e.Stmt, e.element.Value = stmt, e
	c.counts.Misses++
	if r := e.record; kind == InitialPrepare {
		r.minGeneration.raise(e.generation)
		r.prepares.Add(1)
		r.executions.Store(0)
		r.wasEvicted.Store(false)
	} else if kind == Reprepare && c.CanGrow && (r.wasEvicted.Load() || r.prepares.Load() == 0) { // The latter: its record was evicted too.
		c.growth = min(c.growth+1, maxGrowth)
		r.executions.Store(hotExecutions)
	}
	if kind != Uncached {
		c.initLists()
		c.byQuery[query] = append(c.byQuery[query], e)
	}
	return e, nil
}

func (c *Cache) initLists() {
	if c.lruLists == nil {
		c.lruLists = &lruLists{
			byQuery: map[string][]*Entry{},
			hot:     lruList{maxUnused: 10 * time.Minute},
			cold:    lruList{limit: 3, maxUnused: 10 * time.Second},
			auto:    lruList{limit: 32, maxUnused: maxAutoAge},
			pinned:  lruList{limit: 64, maxUnused: math.MaxInt64},
		}
		if c.UnlimitedColdEntries {
			c.cold.limit = c.capacity
		}
	}
}

// Take returns a cached statement of kind Reprepare or AutoPrepare, or nil. A signature of 0 matches any.
func (c *Cache) Take(query string, kind Kind, signature ArgSignature, now clock.Instant) *Entry {
	if c.lruLists == nil {
		return nil
	}
	for _, e := range slices.Backward(c.byQuery[query]) {
		switch {
		case !c.isCached(e) || e.isAuto != (kind == AutoPrepare):
		case !c.isCurrent(e) || e.isAuto && now >= e.preparedAt.Add(maxAutoAge):
			c.move(e, &c.pendingClose)
		case signature == 0 || e.ArgSignature == 0 || e.ArgSignature == signature:
			c.move(e, nil)
			c.counts.Hits++
			return e
		}
	}
	return nil
}

func (c *Cache) isCached(e *Entry) bool { return e.lruList != nil && e.lruList != &c.pendingClose }

func (c *Cache) isCurrent(e *Entry) bool {
	return e.generation >= max(e.record.minGeneration.Load(), c.registry.minGeneration.Load(), c.minGeneration) &&
		(!e.isAuto || e.generation >= max(c.registry.minAutoGeneration.Load(), c.minAutoGeneration))
}

// move appends e to a list, or marks it as in use if to is nil.
func (c *Cache) move(e *Entry, to *lruList) {
	if c.isCached(e) {
		c.bytes -= len(e.Query)
	}
	if e.lruList != nil {
		e.lruList.Remove(&e.element)
	}
	if e.lruList = to; to != nil {
		to.PushBack(&e.element)
	}
	if c.isCached(e) {
		c.bytes += len(e.Query)
	}
}

// Put ends the use of a statement. It is cached if that is safe, and otherwise awaits closing.
func (c *Cache) Put(e *Entry, now clock.Instant) {
	c.initLists()
	to := &c.cold
	switch {
	case e.record == nil || e.isUncacheable || !c.IsEnabled() || !c.isCurrent(e):
		c.move(e, &c.pendingClose)
		return
	case e.isAuto:
		to = &c.auto
	case e.generation < c.pinnedGeneration && c.pinned.Len() < c.pinned.limit:
		to = &c.pinned
	case e.record.isHot():
		to = &c.hot
	}
	e.usedAt = now
	c.move(e, to)
	if to != &c.hot && to.Len() > to.limit {
		c.evict(to.Front(), now)
	}
	for capacity := c.capacity + c.growth; c.hot.Len()+c.cold.Len()+c.auto.Len()+c.pinned.Len() > capacity || c.bytes > bytesPerStatement*max(capacity, DefaultCapacity); {
		oldest := c.findOldestExcept(e)
		if oldest == nil {
			break // database/sql would keep this one open too, however long its query.
		}
		if oldest.lruList == &c.hot {
			oldest.record.wasEvicted.Store(true)
			if !c.CanGrow || c.growth == maxGrowth {
				c.counts.Overflows++
			}
		}
		c.counts.Evictions++
		c.move(oldest, &c.pendingClose)
	}
}

func (c *Cache) findOldestExcept(excluded *Entry) (oldest *Entry) {
	for _, s := range c.getCachedLists() {
		if e := s.Front(); e != nil && e != excluded && (oldest == nil || e.usedAt < oldest.usedAt) {
			oldest = e
		}
	}
	return oldest
}

// evict has a statement closed, unless its query has meanwhile become hot on other connections.
func (c *Cache) evict(e *Entry, now clock.Instant) {
	if e.lruList == &c.cold && e.record.isHot() && c.isCurrent(e) {
		e.usedAt = now
		c.move(e, &c.hot)
		return
	}
	if e.lruList == &c.hot {
		c.growth = max(0, c.growth-1)
	}
	c.counts.Evictions++
	c.move(e, &c.pendingClose)
}

// HasSingleOwner reports whether only one sql.Stmt can ever have had the query of e.
func (c *Cache) HasSingleOwner(e *Entry) bool {
	return e.record != nil && !e.isAuto && e.record.prepares.Load() == 1 && !c.registry.hasEvictedRecords.Load()
}

// PinAll exempts the current statements from eviction for disuse, up to the limit of the pinned list.
func (c *Cache) PinAll() {
	if c.pinnedGeneration = c.registry.nextGeneration(); c.lruLists == nil {
		return
	}
	for _, e := range slices.Concat(slices.Collect(c.cold.All()), slices.Collect(c.hot.All())) {
		c.Put(e, e.usedAt)
	}
}

// InvalidateAll makes this connection's statements stale, including those in use.
func (c *Cache) InvalidateAll() { c.minGeneration = c.registry.nextGeneration() }

// InvalidateAuto makes those of kind AutoPrepare stale.
func (c *Cache) InvalidateAuto() { c.minAutoGeneration = c.registry.nextGeneration() }

// EvictExpired evicts the statements that are unused for too long, or stale after an InvalidateAll or InvalidateAuto.
func (c *Cache) EvictExpired(now clock.Instant) {
	if c.lruLists == nil {
		return
	}
	generations := c.minGeneration + c.minAutoGeneration + c.registry.minGeneration.Load() + c.registry.minAutoGeneration.Load()
	for _, s := range c.getCachedLists() {
		if generations != c.checkedGenerations {
			for e := range s.All() {
				if !c.isCurrent(e) {
					c.move(e, &c.pendingClose)
				}
			}
		}
		for s.Len() > 0 && now >= s.Front().usedAt.Add(s.maxUnused) {
			c.evict(s.Front(), now)
		}
	}
	c.checkedGenerations = generations
}

// NextMaintenanceAt returns when there will next be a statement to evict or to close.
func (c *Cache) NextMaintenanceAt() clock.Instant {
	switch {
	case c.lruLists == nil:
		return clock.MaxInstant
	case c.pendingClose.Len() > 0:
		return 0
	}
	next := clock.MaxInstant
	for _, s := range c.getCachedLists() {
		if e := s.Front(); e != nil {
			next = min(next, e.usedAt.Add(s.maxUnused))
		}
	}
	return next
}

// CountPendingClose returns how many statements wait to be closed.
func (c *Cache) CountPendingClose() int {
	if c.lruLists == nil {
		return 0
	}
	return c.pendingClose.Len()
}

// CloseOnePending closes the statement that has awaited closing for longest.
func (c *Cache) CloseOnePending() error { return c.Close(c.pendingClose.Front()) }

// CloseQuery closes the statements for query that await closing, and with includeCached the cached ones too.
func (c *Cache) CloseQuery(query string, includeCached bool) (err error) {
	if c.lruLists == nil {
		return nil
	}
	for _, e := range slices.Backward(c.byQuery[query]) {
		if e.lruList == &c.pendingClose || includeCached && e.lruList != nil {
			err = errors.Join(err, c.Close(e))
		}
	}
	return err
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

// IsEmpty reports whether every open statement is of kind Uncached.
func (c *Cache) IsEmpty() bool { return c.lruLists == nil || len(c.byQuery) == 0 }

// CountQueries returns the number of queries with an open cacheable statement, in use or not.
func (c *Cache) CountQueries() int {
	if c.IsEmpty() {
		return 0
	}
	return len(c.byQuery)
}

// DiscardOnePending is CloseOnePending without the driver call, for a connection that is being closed.
func (c *Cache) DiscardOnePending() { c.removeEntry(c.pendingClose.Front()) }

// Close closes a statement, at most once even if the driver panics.
func (c *Cache) Close(e *Entry) error {
	c.removeEntry(e)
	return e.Stmt.Close()
}

func (c *Cache) removeEntry(e *Entry) {
	if e.lruList != nil {
		c.move(e, nil)
	}
	if e.record != nil {
		entries := c.byQuery[e.Query]
		index := slices.Index(entries, e)
		if c.byQuery[e.Query] = slices.Delete(entries, index, index+1); len(entries) == 1 {
			delete(c.byQuery, e.Query)
		}
		c.registry.release(e.record)
	}
}

// Counts returns the counts since the last TakeCounts.
func (c *Cache) Counts() Counts { return c.counts }

// TakeCounts returns the counts since it was last called.
func (c *Cache) TakeCounts() Counts {
	counts := c.counts
	c.counts = Counts{}
	return counts
}

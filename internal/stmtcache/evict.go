package stmtcache

import "github.com/pool/pool/internal/clock"

// bytesPerStatement, times the capacity, bounds the total length of the cached
// queries. Without it, generated bulk INSERTs could hold gigabytes.
const bytesPerStatement = 8 << 10

func (s *lruLists) getCachedLists() [5]*lruList {
	return [...]*lruList{&s.unexecuted, &s.cold, &s.auto, &s.hot, &s.pinned}
}

// evictOverCapacity evicts the least recently used statements until the rest fit. It keeps
// newest however long its query is, because database/sql would keep that statement open too.
func (c *Cache) evictOverCapacity(newest *Entry) {
	capacity := c.capacity + c.growth
	for c.count > capacity || c.bytes > bytesPerStatement*max(capacity, DefaultCapacity) {
		oldest := c.findOldestExcept(newest)
		if oldest == nil {
			return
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
	if e.lruList == &c.hot {
		c.growth = max(0, c.growth-1)
	} else if c.selectList(e) == &c.hot {
		e.usedAt = now
		c.move(e, &c.hot)
		return
	}
	c.counts.Evictions++
	c.move(e, &c.pendingClose)
}

// isCurrent reports whether no invalidation applies to e.
func (c *Cache) isCurrent(e *Entry) bool {
	minGeneration := max(e.record.minGeneration.Load(), c.registry.minGeneration.Load(), c.minGeneration)
	if e.isAuto {
		minGeneration = max(minGeneration, c.registry.minAutoGeneration.Load(), c.minAutoGeneration)
	}
	return e.generation >= minGeneration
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
	// The minimums only increase, so their sum changes whenever one does.
	generations := c.minGeneration + c.minAutoGeneration +
		c.registry.minGeneration.Load() + c.registry.minAutoGeneration.Load()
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

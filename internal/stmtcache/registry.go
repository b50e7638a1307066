package stmtcache

import (
	"container/list"
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// maxUnusedRecords bounds the records of queries that no connection has prepared.
// Without them, a sql.Stmt whose statements were all evicted would start cold again.
const maxUnusedRecords = 4096

// hotExecutions is the least that shows reuse. With 1, prepare-execute-close code would fill the cache.
const hotExecutions = 2

var seed = maphash.MakeSeed()

// QueryRegistry tells all of a pool's caches which statements are stale and which
// queries are hot. Each cache consults it when its own connection is next used, so
// nothing here touches a connection. It is safe for concurrent use.
//
// Each statement gets a generation number before it is prepared. Invalidating
// raises the minimum generation, of one query or of all.
type QueryRegistry struct {
	lastGeneration    atomic.Uint64
	minGeneration     generationBound
	minAutoGeneration generationBound
	disabled          atomic.Bool
	hasEvictedRecords atomic.Bool // so queryRecord.prepares may be too low

	mu      sync.Mutex
	records map[uint64]*queryRecord // by hash, to save memory; a collision only invalidates more
	unused  list.List               // of the records without users, oldest first
}

// queryRecord is the pool-wide state of one query.
type queryRecord struct {
	minGeneration generationBound
	// These count the application's prepares, and the executions since the last.
	prepares, executions atomic.Int64
	wasEvicted           atomic.Bool            // while hot and for capacity, since the last prepare
	lastOrigin           atomic.Pointer[origin] // of the last statement that was parsed since then

	hash    uint64
	users   int // open statements; with element, guarded by QueryRegistry.mu
	element *list.Element
}

// isHot reports whether the query has been executed more than once since its last
// sql.DB.Prepare, which suggests that the sql.Stmt is being kept open.
func (r *queryRecord) isHot() bool { return r.executions.Load() >= hotExecutions }

// hasOutlivedStatement reports whether the statement of an open sql.Stmt was evicted for
// capacity. A record without prepares replaces one that was itself evicted.
func (r *queryRecord) hasOutlivedStatement() bool {
	return r.wasEvicted.Load() || r.prepares.Load() == 0
}

// recordInitialPrepare makes the statements below generation stale, and forgets their use.
func (r *queryRecord) recordInitialPrepare(generation uint64) {
	r.minGeneration.raise(generation)
	r.prepares.Add(1)
	r.executions.Store(0)
	r.wasEvicted.Store(false)
	r.lastOrigin.Store(nil)
}

// generationBound is a minimum generation, which only increases.
type generationBound struct{ atomic.Uint64 }

func (f *generationBound) raise(generation uint64) {
	for old := f.Load(); old < generation && !f.CompareAndSwap(old, generation); {
		old = f.Load()
	}
}

func (t *QueryRegistry) nextGeneration() uint64 { return t.lastGeneration.Add(1) }

// Invalidate makes the statements for query stale.
func (t *QueryRegistry) Invalidate(query string) {
	hash := maphash.String(seed, query)
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.records[hash]; r != nil {
		r.minGeneration.raise(t.nextGeneration())
	}
}

// RecordPrepare is for a sql.DB.Prepare that another pool of the same cluster has served.
func (t *QueryRegistry) RecordPrepare(query string) {
	r := t.acquire(query)
	r.recordInitialPrepare(t.nextGeneration())
	t.release(r)
}

// InvalidateAll makes every statement stale.
func (t *QueryRegistry) InvalidateAll() { t.minGeneration.raise(t.nextGeneration()) }

// InvalidateAuto makes every statement of kind AutoPrepare stale.
func (t *QueryRegistry) InvalidateAuto() { t.minAutoGeneration.raise(t.nextGeneration()) }

// Disable stops the caches from accepting statements, and reports whether this is the first such call.
func (t *QueryRegistry) Disable() (first bool) { return !t.disabled.Swap(true) }

func (t *QueryRegistry) acquire(query string) *queryRecord {
	hash := maphash.String(seed, query)
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.records[hash]
	if r == nil {
		if t.records == nil {
			t.records = map[uint64]*queryRecord{}
		}
		r = &queryRecord{hash: hash}
		t.records[hash] = r
	} else if r.users == 0 {
		t.unused.Remove(r.element)
	}
	r.users++
	return r
}

// release undoes an acquire. r is nil for a statement of kind Uncached.
func (t *QueryRegistry) release(r *queryRecord) {
	if r == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r.users--
	if r.users > 0 {
		return
	}
	r.element = t.unused.PushBack(r)
	if t.unused.Len() > maxUnusedRecords {
		oldest := t.unused.Remove(t.unused.Front()).(*queryRecord)
		delete(t.records, oldest.hash)
		t.hasEvictedRecords.Store(true)
	}
}

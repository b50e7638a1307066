package sqltext

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// maxCachedQueryLength bounds an EffectCache at 4 MiB. Longer queries are scanned each time.
const maxCachedQueryLength = 16 << 10

var seed = maphash.MakeSeed()

// EffectCache memoizes ScanEffect, since a service executes the same queries
// repeatedly. It is a direct-mapped table, in which a collision replaces the older
// query. The zero value is empty, and it is safe for concurrent use.
type EffectCache [256]atomic.Pointer[ScannedQuery]

// ScannedQuery is a query with its ScanEffect. It is immutable.
type ScannedQuery struct {
	Text   string
	Effect Effect
}

// Scan returns query with its effect.
func (c *EffectCache) Scan(query string) *ScannedQuery {
	if len(query) > maxCachedQueryLength {
		return &ScannedQuery{query, ScanEffect(query)}
	}
	slot := &c[maphash.String(seed, query)%uint64(len(c))]
	scanned := slot.Load()
	if scanned == nil || scanned.Text != query {
		scanned = &ScannedQuery{strings.Clone(query), ScanEffect(query)} // query may be part of a much larger string.
		slot.Store(scanned)
	}
	return scanned
}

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
type EffectCache [256]atomic.Pointer[scannedQuery]

type scannedQuery struct {
	query  string
	effect Effect
}

// ScanEffect returns the same result as the function ScanEffect.
func (c *EffectCache) ScanEffect(query string) Effect {
	if len(query) > maxCachedQueryLength {
		return ScanEffect(query)
	}
	slot := &c[maphash.String(seed, query)%uint64(len(c))]
	if cached := slot.Load(); cached != nil && cached.query == query {
		return cached.effect
	}
	effect := ScanEffect(query)
	slot.Store(&scannedQuery{strings.Clone(query), effect}) // query may be a slice of a much larger string.
	return effect
}

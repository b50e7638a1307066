// Package affinity decides which session key loses its connection when no idle connection has a
// borrower's key. Evicting the most recently used key would repeat its borrow hooks soon. Evicting the
// least recently used would keep every connection in use, so the pool would never shrink. So the newest
// few are protected, and one more each time that a key returns soon after its eviction.
package affinity

import (
	"hash/maphash"
	"math"
	"slices"
)

const (
	// maxProtected bounds the eviction history, which each key switch scans.
	maxProtected = 64
	// switchesPerDecay unavoidable switches protect one connection fewer. Without it, the count never falls.
	switchesPerDecay = 16
	// shortfallToGrow is how far the protected count must exceed the idle count before the pool grows.
	// Without it, one chance repeat among many keys would cause a dial.
	shortfallToGrow = 3
)

var seed = maphash.MakeSeed()

// Policy is ready to use at its zero value. It is not safe for concurrent use.
type Policy struct {
	evicted          []uint64 // hashes of the last keys evicted, oldest first
	protectedCount   int      // most recently returned connections that keep their keys
	unavoidableCount int      // switches to a key that was not recently evicted
}

func (p *Policy) wasEvicted(key string) bool {
	return slices.Contains(p.evicted, maphash.String(seed, key))
}

// CountProtected returns how many of the most recently returned connections a borrower with key must skip.
func (p *Policy) CountProtected(key string) int {
	count := p.protectedCount
	if p.wasEvicted(key) {
		count++
	}
	if count >= maxProtected {
		return math.MaxInt
	}
	return count
}

// RecordSwitch records that one of idleCount connections changed to newKey, from oldKey if hasOldKey. It
// reports whether one more connection would avoid switches.
func (p *Policy) RecordSwitch(newKey, oldKey string, hasOldKey bool, idleCount, maxSize int) (shouldGrow bool) {
	historySize := min(maxSize, maxProtected)
	if p.wasEvicted(newKey) {
		p.protectedCount = min(p.protectedCount+1, historySize+shortfallToGrow)
		shouldGrow = hasOldKey && p.protectedCount >= idleCount+shortfallToGrow
	} else {
		p.unavoidableCount++
		if p.unavoidableCount%switchesPerDecay == 0 {
			p.protectedCount = max(0, p.protectedCount-1)
		}
	}
	if hasOldKey {
		p.evicted = append(p.evicted[max(0, len(p.evicted)-historySize+1):], maphash.String(seed, oldKey))
	}
	return shouldGrow
}

// Package recent counts the events of the last minute. A total cannot tell a fault in progress from one
// that ended an hour ago.
package recent

import (
	"time"

	"github.com/pool/pool/internal/clock"
)

// An event is counted for 55 to 60 seconds, depending on its position in its bucket.
const (
	bucketCount    = 12
	bucketDuration = 5 * time.Second
)

// Counter is a sliding window of event counts. Its zero value is empty. It is not safe for concurrent use.
type Counter struct {
	buckets   [bucketCount]int32 // a ring that ends with the bucket of lastAt
	lastAt    clock.Instant
	hasEvents bool
}

// Events is the state of a Counter at one moment.
type Events struct {
	Count int           // in the last minute
	Age   time.Duration // of the last event, however old; negative if there has been none
}

// Add records one event.
func (c *Counter) Add(now clock.Instant) {
	now = max(now, c.lastAt) // The caller may have read the clock before it took the lock.
	last, current := getBucket(c.lastAt), getBucket(now)
	for bucket := max(last, current-bucketCount) + 1; bucket <= current; bucket++ {
		c.buckets[bucket%bucketCount] = 0
	}
	c.buckets[current%bucketCount]++
	c.lastAt = now
	c.hasEvents = true
}

// GetEvents returns the events up to now.
func (c *Counter) GetEvents(now clock.Instant) Events {
	if !c.hasEvents {
		return Events{Age: -1}
	}
	now = max(now, c.lastAt)
	events := Events{Age: now.Sub(c.lastAt)}
	for bucket := max(0, getBucket(now)-bucketCount+1); bucket <= getBucket(c.lastAt); bucket++ {
		events.Count += int(c.buckets[bucket%bucketCount])
	}
	return events
}

// IsAnyWithin reports whether the last event is at most period old.
func (e Events) IsAnyWithin(period time.Duration) bool { return e.Age >= 0 && e.Age <= period }

func getBucket(t clock.Instant) int64 { return int64(t) / int64(bucketDuration) }

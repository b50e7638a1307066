package waitqueue

import "github.com/pool/pool/internal/clock"

// requestsPerGeneration is the minimum number of requests that are recognized at their next query. Without
// it, the table would grow with every deadline.
const requestsPerGeneration = 2048

// request groups the waiters that have the same deadline to the nanosecond, as the queries under one
// context do.
type request struct {
	startedAt  clock.Instant // enqueue time of the first
	grantCount int
}

// requestTable holds the recently granted requests by deadline. When recent is full, it replaces older.
type requestTable struct{ recent, older map[clock.Instant]request }

func (r *requestTable) find(deadline, enqueuedAt clock.Instant) request {
	if deadline != clock.MaxInstant {
		if found, ok := r.recent[deadline]; ok {
			return found
		}
		if found, ok := r.older[deadline]; ok {
			return found
		}
	}
	return request{startedAt: enqueuedAt}
}

func (r *requestTable) recordGrant(deadline clock.Instant, granted request) {
	if deadline == clock.MaxInstant {
		return
	}
	if len(r.recent) >= requestsPerGeneration {
		clear(r.older)
		r.recent, r.older = r.older, r.recent
	}
	if r.recent == nil {
		r.recent = map[clock.Instant]request{}
	}
	r.recent[deadline] = request{granted.startedAt, max(granted.grantCount, r.recent[deadline].grantCount) + 1}
}

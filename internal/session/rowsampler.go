package session

import (
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// fastSampleInterval is the time between samples below which a rowSampler skips more rows.
	fastSampleInterval = 10 * time.Millisecond
	// maxRowsPerSample bounds how long a reader that slows down goes unnoticed.
	maxRowsPerSample = 32
)

// rowSampler publishes the progress of a long scan, which would otherwise look like a leak. Reading the
// clock at every row would slow a fast scan, and at the first row every QueryRow.
type rowSampler struct {
	skipLimit, skipCount int32
}

func (r *rowSampler) recordRow(s *Session) {
	if r.skipCount < r.skipLimit {
		r.skipCount++
		return
	}
	r.takeSample(s)
}

func (r *rowSampler) takeSample(s *Session) {
	now := s.shared.Clock.Now()
	previous := clock.Instant(s.Activity.lastRowAt.Swap(int64(now)))
	r.skipCount = 0
	if now.Sub(previous) < fastSampleInterval {
		r.skipLimit = min(2*r.skipLimit+1, maxRowsPerSample-1)
	} else {
		r.skipLimit = 0
	}
}

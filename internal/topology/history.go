package topology

import (
	"slices"
	"time"
)

// maxSamples bounds the memory of a history.
const maxSamples = 1024

// sample is the primary's answer to a poll. Its position includes every commit that returned before sentAt.
type sample struct {
	position Position
	sentAt   time.Time
}

// history holds the samples of one primary, oldest first.
type history []sample

func (h *history) add(s sample) {
	samples := *h
	last := len(samples) - 1
	switch {
	case last >= 0 && samples[last].position.Contains(s.position) && s.position.Contains(samples[last].position):
		samples = samples[:last] // The primary is idle.
	case len(samples) == maxSamples:
		// Drop every second sample of the older half. A large lag becomes less exact, and stays an upper bound.
		for i := range maxSamples / 4 {
			samples[i] = samples[2*i]
		}
		samples = slices.Delete(samples, maxSamples/4, maxSamples/2)
	}
	samples = append(samples, s)
	*h = samples
}

// findLatestIn returns the latest sample that position contains, or the zero value.
func (h history) findLatestIn(position Position) sample {
	for _, s := range slices.Backward(h) {
		if position.Contains(s.position) {
			return s
		}
	}
	return sample{}
}

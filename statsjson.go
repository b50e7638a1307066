package pool

import (
	"encoding/json"
	"errors"
)

// statsFields is Stats without its methods.
type statsFields Stats

// statsJSON replaces DialError with its text. A driver's error may hold functions, which JSON cannot
// encode, and the password.
type statsJSON struct {
	*statsFields
	DialError *string
}

// MarshalJSON encodes every field under its Go name. Durations are in nanoseconds, and DialError is its
// text or null. expvar and slog's JSON handler use it too.
func (s Stats) MarshalJSON() ([]byte, error) {
	encoded := statsJSON{statsFields: (*statsFields)(&s)}
	if s.DialError != nil {
		encoded.DialError = new(summarizeError(s.DialError))
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON decodes the output of [Stats.MarshalJSON]. DialError keeps only its text.
func (s *Stats) UnmarshalJSON(data []byte) error {
	decoded := statsJSON{statsFields: (*statsFields)(s)}
	err := json.Unmarshal(data, &decoded)
	s.DialError = nil
	if decoded.DialError != nil {
		s.DialError = errors.New(*decoded.DialError)
	}
	return err
}

// MarshalJSON encodes an object whose keys are the results of [CloseReason.String].
func (c CloseCounts) MarshalJSON() ([]byte, error) {
	countByName := make(map[string]int64, len(c))
	for reason, name := range closeReasonNames {
		countByName[name] = c[reason]
	}
	return json.Marshal(countByName)
}

// UnmarshalJSON decodes the output of [CloseCounts.MarshalJSON].
func (c *CloseCounts) UnmarshalJSON(data []byte) error {
	var countByName map[string]int64
	err := json.Unmarshal(data, &countByName)
	for reason, name := range closeReasonNames {
		c[reason] = countByName[name]
	}
	return err
}

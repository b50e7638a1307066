// Package topology decides from the results of polls which member of a cluster is the primary, how fresh
// each replica is, and which member serves a call. It has no lock, goroutine or driver.
package topology

import "time"

// Position is a replication position: the commits that a server has applied.
type Position interface {
	// Contains reports whether a server at this position has every commit of a server at other.
	Contains(other Position) bool
}

// Lineage identifies a history of commits. Positions are comparable only within one. It is zero on a
// database that has no such identifiers.
type Lineage struct {
	SystemID string
	Timeline uint32 // increases at each promotion
}

// Status is a server's answer to a poll.
type Status struct {
	IsWritable  bool
	Lineage     Lineage
	Position    Position // nil if PositionErr is set
	PositionErr error    // why lag cannot be measured
}

// Failure says what a failed poll shows about its server.
type Failure uint8

const (
	// Missed is a timeout or a network error.
	Missed Failure = iota
	// Refused is an error from a server that responds, such as its limit on connections.
	Refused
	// LoginRefused is Refused for a wrong user or password.
	LoginRefused
	// Unreachable is Missed from a server that does not respond on the member's other connections either.
	Unreachable
)

// Poll is the result of one poll.
type Poll struct {
	SentAt time.Time

	Status    Status // if Err is nil
	RoundTrip time.Duration

	Err     error
	Failure Failure // if Err is not nil
}

// Package audit gives tests access to a pool's private state. Package pool sets its variables.
package audit

import "database/sql/driver"

var (
	// CheckInvariants returns the invariants that a pool violates. peakMaxSize is the highest max size
	// that the pool has had, because it shrinks only as connections are returned.
	CheckInvariants func(pool driver.Connector, peakMaxSize int) error
	// FormatSettings describes the effective options, whether they came from code or the environment.
	FormatSettings func(pool driver.Connector) string
	// AbandonedPerSlot is the bound on abandoned calls, as a multiple of the max size.
	AbandonedPerSlot int
)

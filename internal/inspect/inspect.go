// Package inspect gives the monitoring packages the facts about a pool that are not in the public API.
package inspect

import (
	"database/sql/driver"
	"time"

	"github.com/pool/pool/internal/recent"
)

// Describe is set by package pool, and takes a *pool.Connector. It causes no dial and no round trip.
var Describe func(driver.Connector) Description

// Description is a pool's configuration at one moment. It contains no DSN or password.
type Description struct {
	Name          string // from WithName; may be empty
	Options       []Option
	LeakThreshold time.Duration // from WithLeakThreshold; 0 if off
}

// Option is the effective value of one option, whether it was set or is the default.
type Option struct {
	Name  string // the function's name, such as "WithMaxSize"
	Value string
}

// SummarizeError is set by package pool. It returns an error's text without that of a hook's error or a
// panic, which can quote query arguments.
var SummarizeError func(error) string

// GetFaults is set by package pool, and takes a *pool.Connector. It causes no dial and no round trip.
var GetFaults func(driver.Connector) Faults

// Faults says which of the faults that pool.Stats totals are recent, and which are in progress.
type Faults struct {
	Timeouts         recent.Events
	FullPoolTimeouts recent.Events // those of Timeouts that the size limit caused
	DialFailures     recent.Events
	RotationFailures recent.Events
	Closes           map[string]recent.Events `json:"-"` // by the name of the close reason

	// The errors are results of SummarizeError.
	LastDialError     string `json:"-"` // even if a later dial succeeded
	LastRotationError string `json:"-"` // empty if a later rotation succeeded

	// LongestWait is the age of the oldest foreground waiter, or else of the oldest background waiter.
	LongestWait    time.Duration
	IsLoginRefused bool `json:"-"` // at the last dial
	IsClosed       bool `json:"-"`
}

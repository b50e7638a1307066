// Package inspect gives package poolhttp the facts about a pool that are not in the public API.
package inspect

import (
	"database/sql/driver"
	"time"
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

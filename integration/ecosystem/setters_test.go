package ecosystem

import (
	"database/sql"
	"fmt"
	"testing"
)

const (
	maxSize        = 10
	defaultMaxIdle = 2
)

// setters holds the arguments of SetMaxOpenConns and SetMaxIdleConns calls that remain from
// before a service adopted the pool.
type setters struct{ maxOpen, maxIdle int }

var leftoverSetters = []setters{
	{0, defaultMaxIdle},
	{0, 0},
	{0, maxSize},
	{maxSize / 2, maxSize / 2},
	{maxSize, maxSize},
	{2 * maxSize, 2 * maxSize},
}

func (s setters) apply(db *sql.DB) {
	db.SetMaxOpenConns(s.maxOpen)
	db.SetMaxIdleConns(s.maxIdle)
}

func forEachSetters(t *testing.T, test func(*testing.T, setters)) {
	for _, s := range leftoverSetters {
		t.Run(fmt.Sprintf("max open %d, max idle %d", s.maxOpen, s.maxIdle), func(t *testing.T) { test(t, s) })
	}
}

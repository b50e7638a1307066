package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"testing"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// reclaimDelay is how long a handle that sql.DB retains keeps its connection.
const reclaimDelay = 50 * time.Millisecond

// poolConn has the methods of the pool's driver.Conn.
type poolConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

var wrappers = map[string]fakewrapper.Config{
	"forwards all":  {},
	"hides IsValid": {HidesIsValid: true},                          // as Datadog and New Relic do
	"hides both":    {HidesIsValid: true, HidesResetSession: true}, // as ocsql does
}

// connectFunc is a connector that hides Close.
type connectFunc func(context.Context) (driver.Conn, error)

func (f connectFunc) Connect(ctx context.Context) (driver.Conn, error) { return f(ctx) }
func (connectFunc) Driver() driver.Driver                              { return nil }

// openUnderWrapper opens the fixture's DB under the named wrapper, or under none.
func (f *fixture) openUnderWrapper(name string, opts ...pool.Option) {
	f.openPool(opts...)
	if config, ok := wrappers[name]; ok {
		f.wrapDB(config)
	}
}

// wrapDB replaces the fixture's DB with one under a wrapper.
func (f *fixture) wrapDB(config fakewrapper.Config) {
	closeOnCleanup(f, f.db)
	f.db = sql.OpenDB(config.Wrap(f.pool))
}

// dbLimits holds the SetMaxOpenConns and SetMaxIdleConns values that an application has left on its sql.DB.
type dbLimits struct{ open, idle int }

var leftoverLimits = []dbLimits{{0, 2}, {0, 0}, {0, 100}, {2, 2}, {3, 0}, {4, 100}, {100, 2}, {100, 0}, {100, 100}}

// runUnderEachWrapper runs test once for each wrapper and each entry of leftoverLimits. Its open argument
// opens the fixture's DB with them.
func runUnderEachWrapper(t *testing.T, test func(f *fixture, open func(...pool.Option))) {
	for name := range wrappers {
		for _, limits := range leftoverLimits {
			t.Run(fmt.Sprint(name, " ", limits), func(t *testing.T) {
				runWithFixture(t, func(f *fixture) {
					test(f, func(opts ...pool.Option) {
						f.openUnderWrapper(name, opts...)
						f.db.SetMaxOpenConns(limits.open)
						f.db.SetMaxIdleConns(limits.idle)
					})
				})
			})
		}
	}
}

package scenario_test

import (
	"database/sql"
	"database/sql/driver"
	"testing"
	"time"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

// fakeGoOraConnector is detected as go-ora, so that the rules for that driver can be tested in virtual time.
type fakeGoOraConnector struct{ *fake.Server }

func (fakeGoOraConnector) Driver() driver.Driver { return go_ora.GetDefaultDriver() }

func (f *fixture) openAsOracle(opts ...pool.Option) {
	f.pool = pool.NewConnector(fakeGoOraConnector{f.server}, append(opts, discardLogs)...)
	f.db = sql.OpenDB(f.pool)
}

func TestRefillingDoesNotLockAnOracleAccount(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.FailCalls(fake.Connect, errPassword)
		f.openAsOracle(pool.WithMinSize(5))
		f.advanceTime(24 * time.Hour)
		assert.Equal(f, 6, f.server.CountCalls(fake.Connect))
		f.server.SetFault(fake.Connect, nil)
		f.mustQuery()
	})
}

func TestSpikeAfterAPasswordChangeDoesNotLockAnOracleAccount(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openAsOracle(pool.WithMaxSize(50))
		f.mustQuery()
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Connect, func(fake.Call) error { time.Sleep(100 * ms); return errPassword })
		f.server.SetFault(fake.Query, delayBy(time.Second))
		f.runConcurrentQueries(25)
		assert.Equal(f, 1+6, f.server.CountCalls(fake.Connect))
	})
}

type driverPanicConnector struct{ *fake.Server }

func (driverPanicConnector) Driver() driver.Driver { panic("not implemented") }

func TestConnectorWorksWhenInnerDriverMethodPanics(t *testing.T) {
	db := sql.OpenDB(pool.NewConnector(driverPanicConnector{fake.New(fake.Full)}))
	assert.NoError(t, db.Ping())
	require.NoError(t, db.Close())
}

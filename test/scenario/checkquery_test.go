package scenario_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

const checkQuery = "select is_healthy()"

func (f *fixture) countCheckQueries() (count int) {
	for _, call := range f.server.GetCalls(fake.Query) {
		if call.SQL == checkQuery {
			count++
		}
	}
	return count
}

func TestCheckQueryReplacesPingInEveryCheck(t *testing.T) {
	for _, interfaces := range fake.InterfaceSets {
		for _, driverName := range []string{"postgres", "pgx"} {
			t.Run(string(interfaces)+"/"+driverName, func(t *testing.T) {
				runWithInterfaceSet(t, interfaces, func(f *fixture) {
					f.openWarmPool(1, pool.WithCheckQuery(checkQuery), pool.WithKeepalive(time.Minute),
						withDriver(driverName))
					f.advanceTime(2 * time.Second)
					assert.Equal(f, 1, f.mustQuery())
					assert.Equal(f, 1, f.countCheckQueries(), "before a borrow")
					f.advanceTime(time.Minute)
					assert.Equal(f, 2, f.countCheckQueries(), "as a keepalive")
					f.advanceTime(pastHealthyWindow)
					require.NoError(f, f.runProbe())
					assert.Equal(f, 3, f.countCheckQueries(), "for CheckHealth")
					assert.Zero(f, f.server.CountCalls(fake.Ping))
					assert.Zero(f, f.server.GetState().Stmts)

					f.server.KillAllSessions()
					f.advanceTime(2 * time.Second)
					assert.Equal(f, 2, f.mustQuery(), "the dead connection is replaced without an error")
				})
			})
		}
	}
}

func TestCheckHealthFailsWhenServerAcceptsLoginsButFailsCheckQuery(t *testing.T) {
	runCases(t, map[string]fake.Op{"in the query": fake.Query, "in the rows": fake.Next}, func(f *fixture, op fake.Op) {
		f.openWarmPool(2, pool.WithCheckQuery(checkQuery))
		f.server.FailCalls(op, errConstraint)
		for range 10 {
			err := f.runProbe()
			require.ErrorIs(f, err, errConstraint)
			require.ErrorContains(f, err, "the check query is failing")
			f.advanceTime(time.Second)
		}
		assert.Equal(f, 2+10, f.server.CountCalls(fake.Connect), "one dial for each probe")
		assert.Equal(f, 1, f.logs.CountOccurrences("the check query failed"))

		f.server.SetFault(op, nil)
		assert.NoError(f, f.runProbe())
		f.advanceTime(time.Minute)
		assert.Contains(f, f.logs.String(), `check query failures have ended" duration=9s failures=12`)
	})
}

func TestCheckQueryIsNotSentInsideRawTransaction(t *testing.T) {
	for _, interfaces := range []fake.InterfaceSet{fake.Full, fake.NoPing} {
		runWithInterfaceSet(t, interfaces, func(f *fixture) {
			f.openPool(pool.WithMaxSize(1), pool.WithCheckQuery(checkQuery), withDriver("postgres"))
			f.mustExec("begin")
			f.advanceTime(pastHealthyWindow)
			require.NoError(f, f.runProbe())
			assert.Equal(f, 1, f.mustQuery())
			assert.Zero(f, f.countCheckQueries())
		})
	}
}

func TestCheckHealthFailsWhenNodeRejectsEveryStatementUnderTraffic(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithCheckQuery(checkQuery), withDriver("mysql"))
		f.server.FailCalls(fake.Query,
			errors.New("Error 1047 (08S01): WSREP has not yet prepared node for application use"))
		for range 20 {
			require.Equal(f, 1, f.countFailedQueries(1))
			require.ErrorContains(f, f.runProbe(), "WSREP")
			f.advanceTime(500 * ms)
		}
	})
}

func TestCheckQueryFailureOnOneDeadConnIsNotReportedAfterRecovery(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openWarmPool(1, pool.WithCheckQuery(checkQuery))
		f.server.KillAllSessions()
		f.advanceTime(2 * time.Second)
		f.mustQuery()
		f.advanceTime(time.Minute)
		f.server.SetFault(fake.Query, delayBy(2*time.Second))
		err := f.runProbe()
		require.ErrorIs(f, err, context.DeadlineExceeded)
		assert.NotContains(f, err.Error(), "the check query is failing")
	})
}

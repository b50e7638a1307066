package scenario_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/stretchr/testify/assert"

	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// These tests are for wrappers that send statements of their own.

func newStatementSender(query string) func(context.Context, driver.ExecerContext) error {
	return func(ctx context.Context, conn driver.ExecerContext) error {
		return getError(conn.ExecContext(ctx, query, nil))
	}
}

func TestArgumentsAreConvertedAfterWrappersOwnStatement(t *testing.T) {
	runCases(t, wrappers, func(f *fixture, config fakewrapper.Config) {
		f.openPool()
		config.BeforeStatement = newStatementSender("select audit()")
		f.wrapDB(config)
		f.mustExec("update t", 7, fake.Hint{}, sql.NullString{String: "a", Valid: true})
		expected := []driver.NamedValue{{Ordinal: 1, Value: int64(7)}, {Ordinal: 2, Value: "a"}}
		assert.Equal(f, expected, f.server.GetCalls(fake.Exec)[1].Args)
	})
}

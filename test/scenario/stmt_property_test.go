package scenario_test

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pool/pool"
)

// stmtPair is one sql.Stmt of a generated program, without and with the pool.
type stmtPair struct{ baseline, pooled *sql.Stmt }

// stmtProgram runs each step on plain database/sql and on the pool, and compares what the servers did.
type stmtProgram struct {
	baseline, pooled stmtRun
	open             []stmtPair
	prepareCount     int
	// sharesQueries makes several sql.Stmts have one query. The pool cannot tell those apart, so they all
	// follow the database of the newest, and such a program has no USE.
	sharesQueries bool
	// mayBeRefused is set once preparing a statement again could change its meaning or repeat an effect.
	mayBeRefused bool
}

func TestRandomStatementProgramsMatchBaselineOrFailUnsent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			driver := rapid.SampledFrom(slices.Sorted(maps.Keys(quirksByDriver))).Draw(t, "driver")
			cacheSize := rapid.SampledFrom([]int{512, 2, 0}).Draw(t, "cache size")
			wrapper := rapid.SampledFrom([]string{"", "hides IsValid", "hides both"}).Draw(t, "wrapper")
			p := &stmtProgram{
				baseline:      openStmtBaseline(driver),
				pooled:        openStmtPool(driver, wrapper, pool.WithStatementCache(cacheSize)),
				sharesQueries: rapid.Bool().Draw(t, "shares queries"),
			}
			defer p.baseline.db.Close()
			defer p.pooled.db.Close()
			t.Repeat(map[string]func(*rapid.T){
				"prepare": p.prepare, "prepare another": p.prepare, "exec": p.exec, "exec again": p.exec,
				"close": p.close, "use": p.use, "DDL": p.runDDL, "sleep": p.sleep,
			})
		})
	})
}

func (p *stmtProgram) prepare(t *rapid.T) {
	const table, link, script = "delete from t%[1]d", "delete from t@link%[1]d", "delete from u; delete from t%[1]d"
	formats := []string{table, link}
	if p.pooled.server.runsScript {
		formats = []string{table, script}
	}
	format := rapid.SampledFrom(formats).Draw(t, "query")
	p.mayBeRefused = p.mayBeRefused || format == script
	p.prepareCount++
	number := p.prepareCount
	if p.sharesQueries {
		number %= 2
	}
	baseline, err := p.baseline.db.Prepare(fmt.Sprintf(format, number))
	require.NoError(t, err)
	pooled, err := p.pooled.db.Prepare(fmt.Sprintf(format, number))
	require.NoError(t, err)
	p.open = append(p.open, stmtPair{baseline, pooled})
	require.Equal(t, p.baseline.server.takeLog(), p.pooled.server.takeLog())
}

func (p *stmtProgram) drawOpenIndex(t *rapid.T) int {
	if len(p.open) == 0 {
		t.Skip("no statement is open")
	}
	return rapid.IntRange(0, len(p.open)-1).Draw(t, "statement")
}

func (p *stmtProgram) exec(t *rapid.T) {
	stmt := p.open[p.drawOpenIndex(t)]
	arg := rapid.SampledFrom([]any{7, "abc", nil}).Draw(t, "argument")
	if err := getError(stmt.baseline.Exec(arg)); err != nil {
		require.ErrorIs(t, err, errTooManyLinks)
		return
	}
	expected := p.baseline.server.takeLog()
	pooledErr := getError(stmt.pooled.Exec(arg))
	actual := p.pooled.server.takeLog()
	if pooledErr != nil && p.mayBeRefused && strings.Contains(pooledErr.Error(), "call Prepare again") {
		require.Empty(t, actual)
		return
	}
	require.NoError(t, pooledErr)
	// Where the baseline's statement has converted the argument, a newer statement does not.
	unconverted := []string{strings.Replace(expected[0], "with 0", "with abc", 1)}
	require.Contains(t, [][]string{expected, unconverted}, actual)
}

func (p *stmtProgram) close(t *rapid.T) {
	index := p.drawOpenIndex(t)
	require.NoError(t, p.open[index].baseline.Close())
	require.NoError(t, p.open[index].pooled.Close())
	p.open = slices.Delete(p.open, index, index+1)
}

func (p *stmtProgram) use(t *rapid.T) {
	if p.sharesQueries {
		t.Skip("see sharesQueries")
	}
	query := rapid.SampledFrom([]string{"use a", "use b", "alter session set current_schema = a"}).Draw(t, "query")
	require.NoError(t, getError(p.baseline.db.Exec(query)))
	require.NoError(t, getError(p.pooled.db.Exec(query)))
	p.mayBeRefused = p.mayBeRefused || p.pooled.server.keepsDatabase
}

func (p *stmtProgram) runDDL(t *rapid.T) {
	query := fmt.Sprint("drop table t", rapid.IntRange(0, p.prepareCount).Draw(t, "table"))
	baselineErr, pooledErr := getError(p.baseline.db.Exec(query)), getError(p.pooled.db.Exec(query))
	if baselineErr == nil {
		require.NoError(t, pooledErr)
	}
}

func (p *stmtProgram) sleep(t *rapid.T) {
	time.Sleep(rapid.SampledFrom([]time.Duration{coldTimeout, 11 * time.Minute}).Draw(t, "duration"))
}

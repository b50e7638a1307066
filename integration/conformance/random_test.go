package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

const (
	randomPrograms = 8
	randomSteps    = 100
	lastGeneration = 25
)

// probe is a table whose column's type goes through numbered generations.
type probe struct {
	setup  string // a format, run for each generation
	typeAt string // a format
	query  string // returns the generation that it was parsed for, and takes one argument
}

var probes = map[*dialect]probe{
	postgresSQL: {
		setup:  "create domain g%d as text",
		typeAt: "g%d",
		query:  "with assigned as (update probe set v = ?) select substr(pg_typeof($1)::text, 2)::int",
	},
	mariaSQL: {
		typeAt: "decimal(30, %d)",
		query:  "select length(v) - length('0.') from probe where v <> ?",
	},
}

// Random programs prepare, run and close statements while another client changes
// a column's type. The pool may see a change sooner than database/sql, never later.
func TestRandomProgramsAreNeverStalerThanBaseline(t *testing.T) {
	forEachTarget(t, serverDrivers, func(t *testing.T, target target) {
		r := target.newRun(t, nil)
		r.createProbe()
		for connections := 1; connections <= 2; connections++ {
			t.Run(fmt.Sprint(connections, " connections"), func(t *testing.T) {
				stale := 0
				for seed := range uint64(randomPrograms) {
					stale += compareRandomProgram(t, target, seed, connections)
				}
				assert.Equal(t, target.dialect == postgresSQL, stale > 0,
					"whether database/sql ever ran an old statement")
			})
		}
	})
}

// compareRandomProgram returns how many of database/sql's results were stale.
func compareRandomProgram(t *testing.T, target target, seed uint64, connections int) (stale int) {
	baseline := runRandomProgram(t, target, target.openBaseline(t), seed, connections)
	db, _ := target.openPooled(t, pool.WithMaxSize(connections))
	pooled := runRandomProgram(t, target, db, seed, connections)

	require.Len(t, pooled.observations, len(baseline.observations))
	for i, expected := range baseline.observations {
		oldest := expected.seen
		// database/sql may or may not select a connection on which the statement is not yet prepared.
		// For pgx's ad hoc calls, see testAdHocCallWithOpenStatement.
		if connections > 1 || expected.adHoc && target.driver == "pgx" {
			oldest = min(oldest, expected.prepared)
		}
		actual := pooled.observations[i]
		require.GreaterOrEqual(t, actual.seen, oldest, "seed %d:\n%s", seed,
			strings.Join(pooled.steps[:actual.steps], "\n"))
		if expected.seen < expected.current {
			stale++
		}
	}
	return stale
}

func (r *run) createProbe() {
	probe := probes[r.dialect]
	for generation := 1; probe.setup != "" && generation <= lastGeneration; generation++ {
		r.mustExec(r.other, fmt.Sprintf(probe.setup, generation))
	}
	r.mustExec(r.other, "create table probe (v "+fmt.Sprintf(probe.typeAt, 1)+")")
	r.mustExec(r.other, "insert into probe values ('0')")
}

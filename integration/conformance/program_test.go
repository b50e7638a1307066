package conformance

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// program is a random series of steps that depends on its seed alone.
type program struct {
	*run
	random       *rand.Rand
	generation   int
	open         []statement
	held         *sql.Conn
	firstAdHoc   map[int]int // the generation, by query index
	steps        []string
	observations []observation
}

// statement is one variant of the probe's query, and the generation in which it was prepared.
type statement struct {
	*sql.Stmt            // nil for an ad hoc call
	queryIndex, prepared int
}

// observation is one execution of the probe's query. Its values are generations.
type observation struct {
	seen, prepared, current int
	adHoc                   bool
	steps                   int // the number of steps executed before it
}

func runRandomProgram(t *testing.T, target target, db *sql.DB, seed uint64, connections int) *program {
	p := &program{
		run:        &run{T: t, target: target, db: db, other: target.openBaseline(t)},
		random:     rand.New(rand.NewPCG(seed, 0)),
		firstAdHoc: make(map[int]int),
	}
	actions := []func(){
		p.changeType, p.prepareOnDB, p.prepareOnDB, p.runOpen, p.runOpen, p.runOpen, p.closeOpen, p.closeOpen,
		p.runOpenInTx, p.prepareInTx, p.prepareOnConn, p.runAdHoc,
	}
	if connections > 1 {
		actions = append(actions, p.swapConnections)
	}
	p.changeType()
	for range randomSteps {
		actions[p.random.IntN(len(actions))]()
	}
	if p.held != nil {
		require.NoError(t, p.held.Close())
	}
	require.NoError(t, db.Close())
	require.NoError(t, p.other.Close())
	return p
}

func (p *program) recordStep(format string, args ...any) {
	p.steps = append(p.steps, fmt.Sprintf(format, args...))
}

func (p *program) changeType() {
	p.generation = min(p.generation+1, lastGeneration)
	p.recordStep("another client changes the type to generation %d", p.generation)
	p.mustExec(p.other, fmt.Sprintf(p.dialect.retype, "probe", fmt.Sprintf(probes[p.dialect].typeAt, p.generation)))
}

func (p *program) pickQuery() (queryIndex int, query string) {
	const queryCount = 2
	queryIndex = p.random.IntN(queryCount)
	return queryIndex, fmt.Sprintf("/* %d */ %s", queryIndex, probes[p.dialect].query)
}

func (p *program) prepareOn(s session) statement {
	queryIndex, query := p.pickQuery()
	p.recordStep("prepare query %d on a %T", queryIndex, s)
	return statement{p.prepare(s, query), queryIndex, p.generation}
}

func (p *program) observe(how string, s statement, row *sql.Row) {
	var seen int
	require.NoError(p, row.Scan(&seen), "after:\n%s", strings.Join(p.steps, "\n"))
	p.recordStep("%s query %d, from generation %d: saw %d", how, s.queryIndex, s.prepared, seen)
	p.observations = append(p.observations, observation{seen, s.prepared, p.generation, s.Stmt == nil, len(p.steps)})
}

func (p *program) runStatement(s statement) { p.observe("run", s, s.QueryRow("1")) }

func (p *program) prepareOnDB() { p.open = append(p.open, p.prepareOn(p.db)) }

func (p *program) pickOpen() statement {
	if len(p.open) == 0 {
		p.prepareOnDB()
	}
	return p.open[p.random.IntN(len(p.open))]
}

func (p *program) runOpen() { p.runStatement(p.pickOpen()) }

func (p *program) closeOpen() {
	s := p.pickOpen()
	p.recordStep("close query %d, from generation %d", s.queryIndex, s.prepared)
	require.NoError(p, s.Close())
	p.open = slices.DeleteFunc(p.open, func(other statement) bool { return other == s })
}

func (p *program) runOpenInTx() {
	s := p.pickOpen()
	p.runInTx(func(tx *sql.Tx) { p.observe("run through tx.Stmt", s, tx.Stmt(s.Stmt).QueryRow("1")) })
}

func (p *program) prepareInTx() { p.runInTx(func(tx *sql.Tx) { p.runStatement(p.prepareOn(tx)) }) }

func (p *program) prepareOnConn() {
	p.runOnConn(func(conn *sql.Conn) {
		s := p.prepareOn(conn)
		defer s.Close()
		if p.random.IntN(4) == 0 {
			p.changeType()
		}
		p.runStatement(s)
	})
}

func (p *program) runAdHoc() {
	queryIndex, query := p.pickQuery()
	// pgx's own cache keeps what the first call prepared.
	if _, cached := p.firstAdHoc[queryIndex]; !cached || p.driver != "pgx" {
		p.firstAdHoc[queryIndex] = p.generation
	}
	p.observe("run ad hoc", statement{
		queryIndex: queryIndex,
		prepared:   p.firstAdHoc[queryIndex],
	}, p.db.QueryRow(p.rebind(query), "1"))
}

// swapConnections holds the most recently used connection, so that later steps use the other one.
func (p *program) swapConnections() {
	p.recordStep("swap connections")
	inUse := p.openConn()
	if p.held != nil {
		require.NoError(p, p.held.Close())
	}
	p.held = inUse
}

package stmtcache

import (
	"database/sql/driver"
	"reflect"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/list"
	"github.com/pool/pool/internal/sqltext"
)

// Kind is why a statement is prepared.
type Kind uint8

const (
	// Uncached belongs to one transaction, sql.Conn or ad hoc call.
	Uncached Kind = iota
	// InitialPrepare is the application's sql.DB.Prepare. It invalidates its query on every connection.
	InitialPrepare
	// Reprepare is for a sql.Stmt that is already open.
	Reprepare
	// AutoPrepare is for an ad hoc call under WithAutoPrepare.
	AutoPrepare
)

// Entry is a prepared statement and the state that decides whether it is cached.
type Entry struct {
	Stmt   driver.Stmt
	Query  string
	Effect sqltext.Effect
	// LeftActiveByExec is set if an Exec leaves the statement holding locks, so that it cannot be cached.
	LeftActiveByExec bool
	// IsUncacheable has the statement closed, and not cached, after its current use.
	IsUncacheable bool
	// ArgSignature is that of its first execution, on a driver that caches argument types.
	ArgSignature ArgSignature

	argTypes      []reflect.Type // of each argument's first value that was not NULL
	hasMixedTypes bool           // a later value has had another type
	origin        *origin        // nil until RecordParse
	isAuto        bool
	adHocCount    uint8        // calls of NextVariant since the last execution
	record        *queryRecord // nil for kind Uncached
	generation    uint64
	preparedAt    clock.Instant
	usedAt        clock.Instant
	element       list.Element[*Entry]
	lruList       *lruList // nil while it is in use
}

// RecordExecution counts an execution toward the query becoming hot.
func (e *Entry) RecordExecution() {
	e.adHocCount = 0
	if r := e.record; r != nil && !e.isAuto && !r.isHot() {
		r.executions.Add(1)
	}
}

// NextVariant returns a number from 1 to 64 for an ad hoc call with e's query. It
// changes at each sql.DB.Prepare, and for each of the first few calls since e was
// last executed, before any of which the sql.Stmt may have been closed. Then it stays
// the same, or steady use would cost an extra round trip for each call.
func (e *Entry) NextVariant() int {
	const variantsPerPrepare, variantCount = 4, 64
	e.adHocCount = min(e.adHocCount+1, variantsPerPrepare)
	var earlierPrepares int
	if e.record != nil {
		earlierPrepares = max(0, int(e.record.prepares.Load())-1)
	}
	return earlierPrepares*variantsPerPrepare%variantCount + int(e.adHocCount)
}

package session

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"slices"

	"github.com/pool/pool/internal/sqltext"
)

// rows is the driver.Rows that database/sql gets. It records errors from Next, which
// database/sql does not pass on to the connection. It has every optional method, with
// database/sql's default where the driver lacks one. The handle's mutex guards it.
type rows struct {
	handle    *Handle
	session   *Session
	ctx       context.Context // the query's
	inner     driver.Rows
	stmt      *stmt // nil for an ad hoc query
	sampler   rowSampler
	closed    bool
	isUnderDB bool
}

var _ interface {
	driver.RowsNextResultSet
	driver.RowsColumnTypeScanType
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeLength
	driver.RowsColumnTypeNullable
	driver.RowsColumnTypePrecisionScale
} = (*rows)(nil)

var errRowsClosed = errors.New("pool: the rows are closed")

func (h *Handle) openRows(ctx context.Context, s *Session, inner driver.Rows, st *stmt) driver.Rows {
	r := &scanningRows{handle: h, session: s, ctx: ctx, inner: inner, stmt: st, isUnderDB: h.isUnderDB}
	r.sampler.skipLimit = 1
	s.borrow.rows = append(s.borrow.rows, &r.rows)
	s.Activity.openRows.Add(1)
	r.scanner, _ = inner.(driver.RowsColumnScanner)
	if r.scanner != nil {
		return r
	}
	return &r.rows
}

// continueCall is Handle.continueCall for rows that are still open.
func (r *rows) continueCall(call func(*Session) error) error {
	return r.handle.continueCall(func(s *Session) error {
		if r.closed || s != r.session {
			return errRowsClosed
		}
		return call(s)
	})
}

// canSkipLock reports whether a read may bypass continueCall, whose cost is
// measurable on a large result. sql.DB already makes one call at a time.
func (r *rows) canSkipLock() bool {
	return r.isUnderDB && !r.closed && r.handle.session == r.session
}

// recordAdvance records the result of moving to the next row or result set, and returns it.
func (r *rows) recordAdvance(err error) error {
	if err == nil {
		r.sampler.recordRow(r.session)
	} else if err != io.EOF { //nolint:errorlint // A wrapped EOF is a lost connection.
		r.recordResult(err)
	}
	return err
}

// readMetadata runs call, which has no error result, unless the rows are closed.
func (r *rows) readMetadata(call func()) {
	if r.canSkipLock() {
		call()
		return
	}
	_ = r.continueCall(func(*Session) error {
		call()
		return nil
	})
}

func (r *rows) recordResult(err error) {
	s := r.session
	class := s.recordResult(r.ctx, err)
	if err != nil && r.stmt != nil {
		r.stmt.recordFailure(s, class)
	}
	// A script can fail while its results are read, before it reaches its COMMIT.
	if err != nil && s.borrow.lastEffect.Has(sqltext.Begins) && s.borrow.lastEffect.Has(sqltext.Ends) {
		s.beginRawTx()
		s.borrow.ownsRawTx = true
	}
}

func (r *rows) Next(dest []driver.Value) error {
	if r.canSkipLock() {
		return r.recordAdvance(r.inner.Next(dest))
	}
	return r.continueCall(func(*Session) error { return r.recordAdvance(r.inner.Next(dest)) })
}

func (r *rows) Close() error {
	var err error
	_ = r.continueCall(func(s *Session) error { // Closing closed rows is harmless.
		r.closed = true
		index := slices.Index(s.borrow.rows, r)
		s.borrow.rows = slices.Delete(s.borrow.rows, index, index+1)
		s.Activity.openRows.Add(-1)
		err = r.inner.Close()
		r.recordResult(err)
		if st := r.stmt; st != nil && st.entry != nil {
			st.openRowsCount--
			st.releaseIfDone()
		}
		return nil
	})
	return err
}

func (r *rows) Columns() (names []string) {
	r.readMetadata(func() { names = r.inner.Columns() })
	return names
}

func (r *rows) HasNextResultSet() (more bool) {
	if inner, ok := r.inner.(driver.RowsNextResultSet); ok {
		r.readMetadata(func() { more = inner.HasNextResultSet() })
	}
	return more
}

func (r *rows) NextResultSet() error {
	if inner, ok := r.inner.(driver.RowsNextResultSet); ok {
		return r.continueCall(func(*Session) error { return r.recordAdvance(inner.NextResultSet()) })
	}
	return io.EOF
}

func (r *rows) ColumnTypeScanType(index int) reflect.Type {
	scanType := reflect.TypeFor[any]()
	if inner, ok := r.inner.(driver.RowsColumnTypeScanType); ok {
		r.readMetadata(func() { scanType = inner.ColumnTypeScanType(index) })
	}
	return scanType
}

func (r *rows) ColumnTypeDatabaseTypeName(index int) (name string) {
	if inner, ok := r.inner.(driver.RowsColumnTypeDatabaseTypeName); ok {
		r.readMetadata(func() { name = inner.ColumnTypeDatabaseTypeName(index) })
	}
	return name
}

func (r *rows) ColumnTypeLength(index int) (length int64, known bool) {
	if inner, ok := r.inner.(driver.RowsColumnTypeLength); ok {
		r.readMetadata(func() { length, known = inner.ColumnTypeLength(index) })
	}
	return length, known
}

func (r *rows) ColumnTypeNullable(index int) (nullable, known bool) {
	if inner, ok := r.inner.(driver.RowsColumnTypeNullable); ok {
		r.readMetadata(func() { nullable, known = inner.ColumnTypeNullable(index) })
	}
	return nullable, known
}

func (r *rows) ColumnTypePrecisionScale(index int) (precision, scale int64, known bool) {
	if inner, ok := r.inner.(driver.RowsColumnTypePrecisionScale); ok {
		r.readMetadata(func() { precision, scale, known = inner.ColumnTypePrecisionScale(index) })
	}
	return precision, scale, known
}

package fakedriver

import (
	"database/sql/driver"
	"fmt"
	"io"
	"reflect"
	"strings"
)

// EndlessQuery is the only query whose result has no last row.
const EndlessQuery = "select * from endless"

// rows has two result sets of two rows, if the interface set allows a second.
// Each row holds the connection ID and the result of Call.String.
type rows struct {
	conn                      *conn
	call                      Call
	resultSetIndex, rowNumber int
	isClosed                  bool
}

func (c *conn) runQuery(call Call, closedFlags ...*bool) (driver.Rows, error) {
	if err := c.runCall(call, closedFlags...); err != nil {
		return nil, err
	}
	r := &rows{conn: c, call: call}
	if c.server.interfaces == NoContext || c.server.interfaces == Minimal {
		return struct{ driver.Rows }{r}, nil
	}
	return r, nil
}

func (r *rows) Columns() []string { return []string{"conn", fmt.Sprint("echo", r.resultSetIndex)} }

func (r *rows) Close() error { return r.conn.runCall(Call{Op: CloseRows}, &r.isClosed) }

func (r *rows) Next(dest []driver.Value) error {
	if err := r.conn.runCall(Call{Op: Next, SQL: r.call.SQL}, &r.isClosed); err != nil {
		return err
	}
	if r.rowNumber++; r.rowNumber > 2 && r.call.SQL != EndlessQuery {
		return io.EOF
	}
	dest[0], dest[1] = int64(r.conn.id), fmt.Sprintf("%d.%d %s", r.resultSetIndex, r.rowNumber, r.call)
	return nil
}

// String formats a call without its context or pointer values, so that two runs can be compared.
func (c Call) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s on %d: %s", c.Op, c.Conn, c.SQL)
	for _, arg := range c.Args {
		fmt.Fprintf(&text, " [%d %s %T", arg.Ordinal, arg.Name, arg.Value)
		if driver.IsValue(arg.Value) {
			fmt.Fprint(&text, " ", arg.Value)
		}
		text.WriteString("]")
	}
	return text.String()
}

func (r *rows) HasNextResultSet() bool { return r.resultSetIndex == 0 }

func (r *rows) NextResultSet() error {
	if r.resultSetIndex > 0 {
		return io.EOF
	}
	r.resultSetIndex, r.rowNumber = 1, 0
	return nil
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	return []reflect.Type{reflect.TypeFor[int64](), reflect.TypeFor[string]()}[i]
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return []string{"NUMBER", "TEXT"}[i] }
func (r *rows) ColumnTypeLength(i int) (int64, bool)    { return 40, i == 1 }
func (r *rows) ColumnTypeNullable(i int) (bool, bool)   { return i == 1, true }

func (r *rows) ColumnTypePrecisionScale(i int) (int64, int64, bool) { return 9, 2, i == 0 }

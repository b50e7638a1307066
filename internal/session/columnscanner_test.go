package session_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/nopdriver"
)

// scanningDriver's rows hold one Point, which only ScanColumn can deliver. After
// it, the connection is lost.
type scanningDriver struct {
	nopdriver.Connector
	driver.Conn
}

type pointRows struct {
	driver.Rows
	read bool
}

func (d scanningDriver) Connect(ctx context.Context) (_ driver.Conn, err error) {
	d.Conn, err = d.Connector.Connect(ctx)
	return d, err
}

func (d scanningDriver) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := d.Conn.(driver.QueryerContext).QueryContext(ctx, query, args)
	return &pointRows{Rows: rows}, err
}

func (r *pointRows) NextRow() error {
	if r.read {
		return io.ErrUnexpectedEOF
	}
	r.read = true
	return nil
}

func (r *pointRows) ScanColumn(_ driver.ScanContext, _ int, dest any) error {
	*dest.(*fake.Point) = fake.Point{X: 1, Y: 2}
	return nil
}

func TestRowsForwardColumnScannerAndRecordItsErrors(t *testing.T) {
	c := pool.NewConnector(scanningDriver{})
	db := sql.OpenDB(c)
	defer db.Close()
	rows, err := db.Query("select point")
	require.NoError(t, err)
	require.True(t, rows.Next())
	var point fake.Point
	require.NoError(t, rows.Scan(&point))
	assert.Equal(t, fake.Point{X: 1, Y: 2}, point)

	require.False(t, rows.Next())
	assert.Same(t, io.ErrUnexpectedEOF, rows.Err())
	assert.EqualValues(t, 1, c.Stats().Closes[pool.ClosedDead])
}

package caller

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/nopdriver"
)

// siteRecorder records the call site of each Prepare, Ping and Begin. It has no ad hoc calls.
type siteRecorder struct {
	nopdriver.Connector
	driver.Conn
	sites           []CallSite
	connectsForStmt int
}

func (s *siteRecorder) Connect(ctx context.Context) (_ driver.Conn, err error) {
	if DetectConnectSite(new(Stack).Record(2)).Purpose == Stmt {
		s.connectsForStmt++
	}
	s.Conn, err = s.Connector.Connect(ctx)
	return s, err
}

func (s *siteRecorder) PrepareContext(_ context.Context, query string) (driver.Stmt, error) {
	s.sites = append(s.sites, DetectCallSite())
	return s.Prepare(query)
}

func (s *siteRecorder) Ping(context.Context) error {
	s.sites = append(s.sites, DetectCallSite())
	return nil
}

func (s *siteRecorder) Begin() (driver.Tx, error) {
	s.sites = append(s.sites, DetectCallSite())
	return s.Conn.Begin() //nolint:staticcheck // It is all that driver.Conn has.
}

func getError[T any](_ T, err error) error { return err }

// This fails if a Go release renames a frame, or moves the one that Connect.Purpose comes from.
func TestDetectCallSiteRecognizesEachEntryPoint(t *testing.T) {
	s, ctx := &siteRecorder{}, t.Context()
	db := sql.OpenDB(s)
	defer db.Close()
	db.SetMaxIdleConns(0)
	stmt, err := db.Prepare("")
	require.NoError(t, err)
	require.NoError(
		t, errors.Join(getError(stmt.Exec()), db.Ping(), getError(db.Exec("")), db.QueryRow("").Scan(new(int))),
	)
	tx, err := db.Begin()
	require.NoError(t, err)
	require.NoError(t, errors.Join(getError(tx.Prepare("")), getError(tx.Stmt(stmt).Exec()), tx.Commit()))
	conn, err := db.Conn(ctx)
	require.NoError(t, err)
	require.NoError(
		t, errors.Join(conn.PingContext(ctx), getError(conn.PrepareContext(ctx, "")), conn.Close(), s.Ping(ctx)),
	)

	assert.Equal(t, []CallSite{DBPrepare, Reprepare, DB, DB, DB, DB, Tx, Reprepare, Conn, Conn, Unknown}, s.sites)
	assert.Equal(t, 1, s.connectsForStmt)
}

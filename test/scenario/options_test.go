package scenario_test

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

var driverNameCount atomic.Int64

func newDriverName() string { return fmt.Sprint("test driver ", driverNameCount.Add(1)) }

func TestInvalidOptionErrorNamesOptionAndValue(t *testing.T) {
	cases := map[string]pool.Option{
		"WithMaxSize(0) must be at least 1":         pool.WithMaxSize(0),
		"WithInitialSize(11) must not exce":         pool.WithInitialSize(11),
		"WithMinSize(11) must not exceed":           pool.WithMinSize(11),
		"WithInitialSize(-1)":                       pool.WithInitialSize(-1),
		"WithMinSize(-1)":                           pool.WithMinSize(-1),
		"WithMaxWaiters(-1)":                        pool.WithMaxWaiters(-1),
		"WithStatementCache(-1)":                    pool.WithStatementCache(-1),
		"WithIdleTimeout(-1s)":                      pool.WithIdleTimeout(-time.Second),
		"WithMaxLifetime(-1s)":                      pool.WithMaxLifetime(-time.Second),
		"WithConnectTimeout(-1s)":                   pool.WithConnectTimeout(-time.Second),
		"WithCheckTimeout(-1s)":                     pool.WithCheckTimeout(-time.Second),
		"WithKeepalive(-1s)":                        pool.WithKeepalive(-time.Second),
		"WithLeakThreshold(-1s)":                    pool.WithLeakThreshold(-time.Second),
		"WithCheckAfter(-1s)":                       pool.WithCheckAfter(-time.Second),
		"WithBackgroundLimit(0) must be at least 1": pool.WithBackgroundLimit(0),
		"WithBackgroundLimit(11) must not exceed":   pool.WithBackgroundLimit(11),
		"WithDriverName(orcale) must be one of":     pool.WithDriverName("orcale"),
		"WithSessionKey(nil)":                       pool.WithSessionKey(nil),
		"WithReuseOrder(7)":                         pool.WithReuseOrder(7),
		"WithLogger(nil)":                           pool.WithLogger(nil),
		"WithBorrowHook(nil)":                       pool.WithBorrowHook(nil),
		"WithErrorClassifier(nil)":                  pool.WithErrorClassifier(nil),
		"option 3 is nil":                           nil,
		"WithObserver: taken": pool.WithObserver(pool.Observer{
			Start: func(*pool.Connector) error { return errors.New("taken") },
		}),
	}
	server, name := fake.New(fake.Full), newDriverName()
	sql.Register(name, server)
	for expected, option := range cases {
		c := pool.NewConnector(server, pool.WithMaxSize(10), pool.WithInitialSize(1), option)
		c.Refresh()
		c.SetConnector(server)
		for _, err := range []error{
			c.WaitReady(t.Context()), getError(c.Connect(t.Context())), c.SetMaxSize(20),
			getError(pool.OpenConnector(name, "", pool.WithMaxSize(10), pool.WithInitialSize(1), option)),
		} {
			assert.ErrorContains(t, err, expected)
		}
		assert.Zero(t, c.Stats().Dials)
		assert.NoError(t, c.Shutdown(t.Context()))
	}
}

func TestNilConnectorReturnsErrorWithoutPanic(t *testing.T) {
	for _, inner := range []driver.Connector{nil, (*fake.Server)(nil)} {
		db := sql.OpenDB(pool.NewConnector(inner))
		assert.ErrorContains(t, db.Ping(), "inner connector is nil")
		assert.Nil(t, db.Driver())
		assert.NoError(t, db.Close())
	}
	name := newDriverName()
	pool.Register(name, nil)
	assert.ErrorContains(t, getError(sql.Open(name, "")), "connector is nil")
}

type urlDriver struct{ *fake.Server }

func (d urlDriver) OpenConnector(dsn string) (driver.Connector, error) {
	return d.Server, getError(url.Parse(dsn))
}

func TestOpenConnectorErrorNamesCauseAndRedactsPassword(t *testing.T) {
	name := newDriverName()
	sql.Register(name, urlDriver{fake.New(fake.Full)})
	assert.ErrorContains(t, getError(pool.OpenConnector("orcale", "")), `unknown driver "orcale"`)
	for _, err := range []error{
		getError(pool.OpenConnector(name, "db://scott:tig/er@host/x")),
		getError(pool.OpenConnector("db://scott:tiger@host/x", name)),
	} {
		require.Error(t, err)
		assert.Regexp(t, "invalid port|unknown driver", err.Error())
		assert.NotContains(t, err.Error(), "tig")
	}
}

type closableServer struct {
	*fake.Server
	closeCount int
}

func (s *closableServer) Close() error {
	s.closeCount++
	return nil
}

func TestRegisteredPoolOutlivesItsDBsAndClosesItsConnectorsOnce(t *testing.T) {
	first, next := &closableServer{Server: fake.New(fake.Full)}, &closableServer{Server: fake.New(fake.Full)}
	c, name := pool.NewConnector(first), newDriverName()
	pool.Register(name, c)
	for range 2 {
		db, err := sql.Open(name, "")
		require.NoError(t, err)
		assert.Same(t, first.Server, db.Driver())
		require.NoError(t, errors.Join(db.Ping(), db.Close()))
	}
	assert.Equal(t, 1, first.CountCalls(fake.Connect))
	c.SetConnector(next)
	c.SetConnector(first)
	require.NoError(t, errors.Join(c.Close(), c.Close()))
	assert.Equal(t, []int{1, 1}, []int{first.closeCount, next.closeCount})
}

func TestPackageImportsOnlyTheStandardLibrary(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f",
		"{{if not .Standard}}{{.ImportPath}}{{end}}", "github.com/pool/pool").Output()
	require.NoError(t, err)
	require.NotEmpty(t, out)
	for path := range strings.FieldsSeq(string(out)) {
		assert.Regexp(t, "^github.com/pool/pool", path)
	}
}

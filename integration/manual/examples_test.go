package manual_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func TestReadmeProgramPrintsResultOnPostgres(t *testing.T) {
	_, block, _ := strings.Cut(readFiles(t, "README.md")["README.md"], "```go\n")
	program, _, _ := strings.Cut(block, "```")
	_, source, _ := strings.Cut(readFiles(t, "quickstart/main.go")["integration/manual/quickstart/main.go"], "\n")
	require.Equal(t, source, program)

	command := exec.CommandContext(t.Context(), "go", "run", "./quickstart")
	command.Env = append(command.Environ(), "DATABASE_URL="+servers.NewPostgres(t).DSN())
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "42 1\n", string(output))
}

var errRefused = errors.New("connection refused")

// refusingConnector opens SQLite connections until isRefusing is set.
type refusingConnector struct{ isRefusing atomic.Bool }

func (*refusingConnector) Driver() driver.Driver { return new(sqlite.Driver) }

func (c *refusingConnector) Connect(context.Context) (driver.Conn, error) {
	if c.isRefusing.Load() {
		return nil, errRefused
	}
	return c.Driver().Open(":memory:")
}

func openDB(t *testing.T, inner driver.Connector, maxSize int) *sql.DB {
	logger := slog.New(slog.DiscardHandler)
	db := sql.OpenDB(pool.NewConnector(inner, pool.WithMaxSize(maxSize), pool.WithLogger(logger)))
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

// holdConn borrows a connection, and returns it after duration.
func holdConn(t *testing.T, db *sql.DB, group *sync.WaitGroup, duration time.Duration) {
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	group.Go(func() {
		time.Sleep(duration)
		assert.NoError(t, conn.Close())
	})
}

func TestQueueOrderExampleMatchesObservedOrder(t *testing.T) {
	page := readFiles(t, "docs/architecture.md")["docs/architecture.md"]
	returnTimes := []time.Duration{220 * time.Millisecond, 800 * time.Millisecond, 960 * time.Millisecond}
	for _, returnedAt := range returnTimes {
		synctest.Test(t, func(t *testing.T) {
			db := openDB(t, new(refusingConnector), 1)
			var group sync.WaitGroup
			holdConn(t, db, &group, returnedAt)
			var order []string // guarded by the only connection
			for _, name := range []string{"A", "B", "C"} {
				group.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					if conn, err := db.Conn(ctx); assert.NoError(t, err) {
						order = append(order, name)
						time.Sleep(10 * time.Millisecond)
						assert.NoError(t, conn.Close())
					}
				})
				time.Sleep(100 * time.Millisecond)
			}
			group.Wait()
			row := fmt.Sprintf("| %d ms | %s |", returnedAt.Milliseconds(), strings.Join(order, ", "))
			assert.True(t, strings.Contains(page, row), "docs/architecture.md lacks the row %q", row)
		})
	}
}

func TestDialErrorExampleMatchesObservedResults(t *testing.T) {
	for _, c := range []struct {
		name             string
		heldFor, timeout time.Duration // heldFor 0 means that no connection is open
		minWait, maxWait time.Duration
		expectedErrs     []error
		isUnwrapped      bool
	}{
		{"no open connection", 0, 5 * time.Second, 0, 200 * time.Millisecond, []error{errRefused}, true},
		{"connection returned", time.Second, 5 * time.Second, time.Second, time.Second, []error{nil}, false},
		{
			"connection held", time.Minute, 5 * time.Second, 1500 * time.Millisecond, 1700 * time.Millisecond,
			[]error{errRefused}, true,
		},
		{
			"short timeout", time.Minute, time.Second, time.Second, time.Second,
			[]error{errRefused, context.DeadlineExceeded, pool.ErrLimitReached}, false,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				inner := new(refusingConnector)
				db := openDB(t, inner, 10)
				var group sync.WaitGroup
				defer group.Wait()
				if c.heldFor > 0 {
					holdConn(t, db, &group, c.heldFor)
				}
				inner.isRefusing.Store(true)
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				start := time.Now()
				err := db.PingContext(ctx)
				t.Log(time.Since(start), err)
				assert.WithinRange(t, time.Now(), start.Add(c.minWait), start.Add(c.maxWait))
				for _, expected := range c.expectedErrs {
					assert.ErrorIs(t, err, expected)
				}
				if c.isUnwrapped {
					assert.Same(t, errRefused, err)
				}
			})
		})
	}
}

package fakecluster

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pool/pool/internal/testutil/fakedriver"
)

// The statements that a host understands. Any other succeeds and does nothing.
const (
	// Insert commits at once, even in a transaction. Its argument is the ID of the Commit, and its
	// RowsAffected is the index of the host.
	Insert = "INSERT INTO commits VALUES ($1)"
	// Select returns one Snapshot, as does any other query that is not a poll.
	Select = "SELECT snapshot FROM commits"
)

// ErrReadOnly is the error of an Insert on a host that is not writable.
const ErrReadOnly fakedriver.SQLError = "25006"

// Snapshot is what a query sees.
type Snapshot struct {
	Host    int
	Commits []Commit
}

// Has reports whether the commit with this ID is visible.
func (s Snapshot) Has(id int64) bool {
	return slices.ContainsFunc(s.Commits, func(c Commit) bool { return c.ID == id })
}

// Connect implements driver.Connector.
func (h *Host) Connect(ctx context.Context) (driver.Conn, error) {
	c := &conn{host: h}
	h.cluster.mu.Lock()
	h.counts.Dials++
	latency := h.settings.DialLatency
	h.cluster.mu.Unlock()
	err := h.runRoundTrip(ctx, latency, func(s *Settings) error {
		if s.IsDown {
			return &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		if s.DialErr == nil {
			c.incarnation, c.pollDrops = h.incarnation, h.pollDrops
			h.counts.OpenConns++
		}
		return s.DialErr
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Driver implements driver.Connector.
func (h *Host) Driver() driver.Driver { return h }

// Open implements driver.Driver.
func (h *Host) Open(string) (driver.Conn, error) { return h.Connect(context.Background()) }

// runRoundTrip waits for the host's latency and for the end of a freeze, and then calls handle under the lock.
func (h *Host) runRoundTrip(ctx context.Context, latency time.Duration, handle func(*Settings) error) error {
	mu := &h.cluster.mu
	mu.Lock()
	defer mu.Unlock()
	if h.settings.IgnoresContexts {
		ctx = context.Background()
	}
	latency += h.settings.Latency
	if latency > 0 {
		mu.Unlock()
		select {
		case <-time.After(latency):
		case <-ctx.Done():
		}
		mu.Lock()
	}
	for h.settings.IsFrozen && ctx.Err() == nil {
		changed := h.changed
		mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		mu.Lock()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	h.cluster.replicateLocked()
	return handle(&h.settings)
}

type conn struct {
	host        *Host
	incarnation int
	pollDrops   int
}

// send records sql as a call unless it is empty. A dead session fails with an error after which the
// statement may have run, so database/sql does not retry it.
func (c *conn) send(ctx context.Context, sql string, handle func(*Settings) error) error {
	h := c.host
	if sql != "" {
		h.cluster.mu.Lock()
		h.calls = append(h.calls, Call{sql})
		h.cluster.mu.Unlock()
	}
	return h.runRoundTrip(ctx, 0, func(s *Settings) error {
		switch {
		case s.IsDown || c.incarnation != h.incarnation:
			return io.ErrUnexpectedEOF
		case handle == nil:
			return nil
		}
		return handle(s)
	})
}

func (c *conn) Close() error {
	c.host.cluster.mu.Lock()
	defer c.host.cluster.mu.Unlock()
	c.host.counts.OpenConns--
	return nil
}

func (c *conn) Ping(ctx context.Context) error { return c.send(ctx, "", nil) }

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	err := c.send(ctx, query, func(s *Settings) error {
		switch {
		case !strings.HasPrefix(query, Insert):
		case !s.IsWritable:
			return ErrReadOnly
		default:
			s.Commits = append(s.Commits, Commit{args[0].Value.(int64), c.host.epoch})
		}
		return nil
	})
	return driver.RowsAffected(c.host.Index), err
}

func (c *conn) QueryContext(ctx context.Context, query string, _ []driver.NamedValue) (driver.Rows, error) {
	result := new(rows)
	if strings.Contains(query, "@@global") || strings.Contains(query, "pg_is_in_recovery") {
		return result, c.send(ctx, "", func(s *Settings) (err error) {
			if c.pollDrops != c.host.pollDrops {
				return io.ErrUnexpectedEOF
			}
			c.host.counts.Polls++
			result.values, err = answerPoll(query, s)
			return err
		})
	}
	return result, c.send(ctx, query, func(s *Settings) error {
		result.values = []driver.Value{Snapshot{c.host.Index, slices.Clip(s.Commits)}}
		return nil
	})
}

func answerPoll(query string, s *Settings) ([]driver.Value, error) {
	role, readOnly := "standby", int64(1)
	if s.IsWritable {
		role, readOnly = "primary", 0
	}
	switch {
	case strings.Contains(query, "version"):
		return []driver.Value{"9.6.0"}, nil
	case strings.Contains(query, "gtid_mode") && s.HasNoGTIDs:
		return []driver.Value{readOnly, "OFF", ""}, nil
	case strings.Contains(query, "gtid_mode"):
		return []driver.Value{readOnly, "ON", formatGTIDs(s.Commits)}, nil
	case !strings.Contains(query, "pg_control_system"):
		return []driver.Value{role}, nil
	}
	numbers := fmt.Sprintf("%x %d 8192 16777216 8", s.Timeline, 64*(len(s.Commits)+1))
	return []driver.Value{role, s.SystemID, numbers}, s.PositionErr
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	return stmt{c, query}, c.send(ctx, "PREPARE "+query, nil)
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	return tx{c, ctx}, c.send(ctx, "BEGIN", nil)
}

type tx struct {
	conn *conn
	ctx  context.Context
}

func (t tx) Commit() error   { return t.conn.send(t.ctx, "COMMIT", nil) }
func (t tx) Rollback() error { return t.conn.send(t.ctx, "ROLLBACK", nil) }

type stmt struct {
	conn  *conn
	query string
}

var errNoContext = errors.New("fakecluster: a statement needs a context")

func (stmt) Close() error                               { return nil }
func (stmt) NumInput() int                              { return -1 }
func (stmt) Exec([]driver.Value) (driver.Result, error) { return nil, errNoContext }
func (stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errNoContext }

func (s stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.ExecContext(ctx, s.query, args)
}

func (s stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.QueryContext(ctx, s.query, args)
}

// rows has one row.
type rows struct {
	values []driver.Value
	isRead bool
}

func (r *rows) Columns() []string { return make([]string, len(r.values)) }
func (r *rows) Close() error      { return nil }

func (r *rows) Next(values []driver.Value) error {
	if r.isRead {
		return io.EOF
	}
	r.isRead = true
	copy(values, r.values)
	return nil
}

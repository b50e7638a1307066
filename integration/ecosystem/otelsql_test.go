package ecosystem

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/XSAM/otelsql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

func openWithTracingAbove(dsn string, tracing otelsql.Option) (*sql.DB, *pool.Connector, error) {
	connector, err := pool.OpenConnector("pgx", dsn, pool.WithMaxSize(2))
	if err != nil {
		return nil, nil, err
	}
	return otelsql.OpenDB(connector, tracing), connector, nil
}

func openWithTracingBelow(dsn string, tracing otelsql.Option) (*sql.DB, *pool.Connector, error) {
	traced := otelsql.WrapDriver(stdlib.GetDefaultDriver(), tracing)
	inner, err := traced.(driver.DriverContext).OpenConnector(dsn)
	if err != nil {
		return nil, nil, err
	}
	connector := pool.NewConnector(inner, pool.WithMaxSize(2))
	return sql.OpenDB(connector), connector, nil
}

func TestOtelsqlRecordsSpansAboveAndBelowPool(t *testing.T) {
	const queries = 5
	server := servers.NewPostgres(t)
	for _, c := range []struct {
		name               string
		openPool           func(string, otelsql.Option) (*sql.DB, *pool.Connector, error)
		connects, prepares int
	}{
		// Above, it traces each borrow. Below, it traces driver calls, and a dial is not in the request's trace.
		{"above the pool", openWithTracingAbove, 1 + queries, 1 + queries},
		{"below the pool", openWithTracingBelow, 0, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			recorder := tracetest.NewSpanRecorder()
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
			db, connector, err := c.openPool(server.NewDatabase(t), otelsql.WithTracerProvider(provider))
			require.NoError(t, err)
			defer db.Close()

			ctx, request := provider.Tracer("test").Start(t.Context(), "request")
			stmt, err := db.PrepareContext(ctx, "select $1::integer")
			require.NoError(t, err)
			for i := range queries {
				var actual int
				require.NoError(t, stmt.QueryRowContext(ctx, i).Scan(&actual))
				assert.Equal(t, i, actual)
			}
			spans := map[string]int{}
			for _, span := range recorder.Ended() {
				if span.SpanContext().TraceID() == request.SpanContext().TraceID() {
					spans[span.Name()]++
				}
			}
			assert.Equal(t, c.connects, spans["sql.connector.connect"])
			assert.Equal(t, c.prepares, spans["sql.conn.prepare"])
			assert.Equal(t, queries, spans["sql.stmt.query"])
			assert.EqualValues(t, 1, connector.Stats().Dials)

			writeThroughWrapper(t, db, connector)
			require.NoError(t, db.Close())
			assert.ErrorIs(t, connector.WaitReady(t.Context()), pool.ErrClosed)
		})
	}
}

func writeThroughWrapper(t *testing.T, db *sql.DB, connector *pool.Connector) {
	const insert, writes = "insert into note values ($1)", 40
	_, err := db.Exec("create table note (id integer)")
	require.NoError(t, err)
	require.NoError(t, copyNotes(t.Context(), db, pgx.CopyFromRows([][]any{{1}, {2}})))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tx, err := db.BeginTx(ctx, nil)
	require.NoError(t, err)
	_, err = tx.Exec(insert, -1)
	require.NoError(t, err)
	cancel()

	db.SetMaxOpenConns(3)
	var writers errgroup.Group
	for i := range writes {
		writers.Go(func() error {
			_, err := db.Exec(insert, i)
			return err
		})
	}
	require.NoError(t, writers.Wait())
	assert.Equal(t, 2+writes, queryInt(t, db, "select count(*) from note"))
	waitForReturns(t, connector)
}

func copyNotes(ctx context.Context, db *sql.DB, rows pgx.CopyFromSource) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		driverConn, err := pool.DriverConn(raw)
		if err != nil {
			return err
		}
		_, err = driverConn.(*stdlib.Conn).Conn().CopyFrom(ctx, pgx.Identifier{"note"}, []string{"id"}, rows)
		return err
	})
}

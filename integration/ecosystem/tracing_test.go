package ecosystem

import (
	"database/sql"
	"database/sql/driver"
	"testing"

	sqltrace "github.com/DataDog/dd-trace-go/contrib/database/sql/v2"
	"github.com/DataDog/dd-trace-go/v2/ddtrace/ext"
	"github.com/DataDog/dd-trace-go/v2/ddtrace/mocktracer"
	"github.com/XSAM/otelsql"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
)

// Datadog's mock tracer and OpenTelemetry's recorder keep their spans in memory, and send nothing.

const tracedCallCount = 5

// openWithDatadogRecipe is the recipe in docs/tracing.md.
func openWithDatadogRecipe(connector driver.Connector, dsn string) *sql.DB {
	sqltrace.Register("pgx", connector.Driver())
	db := sqltrace.OpenDB(connector, sqltrace.WithDSN(dsn), sqltrace.WithIgnoreQueryTypes(
		sqltrace.QueryTypeConnect, sqltrace.QueryTypePrepare, sqltrace.QueryTypeClose))
	db.SetMaxIdleConns(0)
	return db
}

// openWithOtelsqlRecipe is the recipe in docs/tracing.md.
func openWithOtelsqlRecipe(connector driver.Connector, provider *sdktrace.TracerProvider) *sql.DB {
	return otelsql.OpenDB(connector, otelsql.WithTracerProvider(provider),
		otelsql.WithSpanOptions(otelsql.SpanOptions{OmitConnectorConnect: true, OmitConnPrepare: true}))
}

// runTracedCalls runs tracedCallCount each of ad hoc queries, executions of one sql.Stmt and transactions.
func runTracedCalls(t *testing.T, db *sql.DB) {
	ctx := t.Context()
	stmt, err := db.PrepareContext(ctx, "select $1::bigint")
	require.NoError(t, err)
	defer stmt.Close()
	for i := range tracedCallCount {
		require.NoError(t, db.QueryRowContext(ctx, "select $1::integer", i).Scan(new(int)))
		require.NoError(t, stmt.QueryRowContext(ctx, i).Scan(new(int)))
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		_, err = tx.ExecContext(ctx, "select 1")
		require.NoError(t, err)
		require.NoError(t, tx.Commit())
	}
}

// recordDatadogSpans returns the tags of each span of runTracedCalls, by the span's query type.
func recordDatadogSpans(t *testing.T, db *sql.DB) map[string][]map[string]any {
	recorder := mocktracer.Start()
	defer recorder.Stop()
	runTracedCalls(t, db)
	require.NoError(t, db.Close())

	tagsByQueryType := map[string][]map[string]any{}
	for _, span := range recorder.FinishedSpans() {
		tags := map[string]any{"operation": span.OperationName()}
		for _, name := range []string{
			ext.ServiceName, ext.ResourceName, ext.DBSystem, ext.TargetHost, ext.TargetPort, ext.DBName, ext.DBUser,
		} {
			tags[name] = span.Tag(name)
		}
		queryType := span.Tag("sql.query_type").(string)
		tagsByQueryType[queryType] = append(tagsByQueryType[queryType], tags)
	}
	return tagsByQueryType
}

func openPgxPool(t *testing.T, dsn string) *pool.Connector {
	connector, err := pool.OpenConnector("pgx", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, connector.Close()) })
	return connector
}

func TestDatadogRecipeRecordsTheStatementSpansOfPlainDatadog(t *testing.T) {
	dsn := servers.NewPostgres(t).NewDatabase(t)
	config, err := pgx.ParseConfig(dsn)
	require.NoError(t, err)

	connector := openPgxPool(t, dsn)
	actual := recordDatadogSpans(t, openWithDatadogRecipe(connector, dsn))
	require.Len(t, actual[sqltrace.QueryTypeQuery], 2*tracedCallCount)
	tags := actual[sqltrace.QueryTypeQuery][0]
	assert.Equal(t, config.Host, tags[ext.TargetHost])
	assert.Equal(t, config.Database, tags[ext.DBName])
	assert.Equal(t, ext.DBSystemPostgreSQL, tags[ext.DBSystem])
	assert.EqualValues(t, 1, connector.Stats().Dials)

	baseline, err := sqltrace.Open("pgx", dsn)
	require.NoError(t, err)
	expected := recordDatadogSpans(t, baseline)
	for _, ignored := range []sqltrace.QueryType{
		sqltrace.QueryTypeConnect, sqltrace.QueryTypePrepare, sqltrace.QueryTypeClose,
	} {
		delete(expected, string(ignored))
	}
	assert.Equal(t, expected, actual)
}

// This is the reason for each of the recipe's options.
func TestDatadogWithoutOptionsLacksHostTagAndRecordsEachBorrow(t *testing.T) {
	db := sqltrace.OpenDB(openPgxPool(t, servers.NewPostgres(t).DSN()))
	db.SetMaxIdleConns(0)
	spans := recordDatadogSpans(t, db)

	require.NotEmpty(t, spans[sqltrace.QueryTypeQuery])
	assert.Nil(t, spans[sqltrace.QueryTypeQuery][0][ext.TargetHost])
	assert.Len(t, spans[string(sqltrace.QueryTypeConnect)], 1+3*tracedCallCount)
	assert.Len(t, spans[sqltrace.QueryTypePrepare], 1+tracedCallCount)
	assert.Len(t, spans[sqltrace.QueryTypeClose], 1+tracedCallCount)
}

func TestOtelsqlRecipeRecordsOnlyTheSpansOfStatements(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	connector := openPgxPool(t, servers.NewPostgres(t).DSN())
	db := openWithOtelsqlRecipe(connector, provider)
	runTracedCalls(t, db)
	require.NoError(t, db.Close())

	spanCounts := map[string]int{}
	for _, span := range recorder.Ended() {
		spanCounts[span.Name()]++
	}
	assert.Equal(t, map[string]int{
		"sql.conn.query":    tracedCallCount,
		"sql.stmt.query":    tracedCallCount,
		"sql.rows":          2 * tracedCallCount,
		"sql.conn.begin_tx": tracedCallCount,
		"sql.conn.exec":     tracedCallCount,
		"sql.tx.commit":     tracedCallCount,
	}, spanCounts)
	assert.ErrorIs(t, connector.WaitReady(t.Context()), pool.ErrClosed, "otelsql forwards Close")
}

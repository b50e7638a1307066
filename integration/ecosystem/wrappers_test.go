package ecosystem

import (
	"database/sql"
	"database/sql/driver"
	"strings"
	"testing"

	"contrib.go.opencensus.io/integrations/ocsql"
	sqltrace "github.com/DataDog/dd-trace-go/contrib/database/sql/v2"
	"github.com/DataDog/dd-trace-go/v2/ddtrace/tracer"
	"github.com/XSAM/otelsql"
	"github.com/newrelic/go-agent/v3/newrelic"
	"github.com/newrelic/go-agent/v3/newrelic/sqlparse"
	uptrace "github.com/uptrace/opentelemetry-go-extra/otelsql"
)

// These libraries send nothing unless a tracer, an agent, an exporter or
// Datadog's WithDBStats is started, and no test here starts one.

func openWithDatadog(connector driver.Connector) *sql.DB {
	return sqltrace.OpenDB(connector)
}

func openWithNewRelic(connector driver.Connector) *sql.DB {
	return sql.OpenDB(newrelic.InstrumentSQLConnector(connector, newrelic.SQLDriverSegmentBuilder{
		BaseSegment: newrelic.DatastoreSegment{Product: newrelic.DatastorePostgres},
		ParseQuery:  sqlparse.ParseQuery,
	}))
}

func openWithOcsql(connector driver.Connector) *sql.DB {
	return sql.OpenDB(ocsql.WrapConnector(connector, ocsql.WithAllTraceOptions()))
}

func openWithOtelsql(connector driver.Connector) *sql.DB {
	return otelsql.OpenDB(connector)
}

func openWithUptrace(connector driver.Connector) *sql.DB {
	return uptrace.OpenDB(connector)
}

// openWithDatadogComments puts a comment in front of each statement.
func openWithDatadogComments(connector driver.Connector) *sql.DB {
	return sqltrace.OpenDB(connector, sqltrace.WithDBMPropagation(tracer.DBMPropagationModeService))
}

func openUnwrapped(connector driver.Connector) *sql.DB { return sql.OpenDB(connector) }

// wrapper is a library between sql.DB and the pool.
type wrapper struct {
	name                            string
	openDB                          func(driver.Connector) *sql.DB
	hidesIsValid, hidesResetSession bool
	connectsOnGoroutine             bool
}

var (
	noWrapper = wrapper{name: "no wrapper", openDB: openUnwrapped}
	wrappers  = []wrapper{
		noWrapper,
		{name: "otelsql", openDB: openWithOtelsql},
		{name: "uptrace otelsql", openDB: openWithUptrace, hidesIsValid: true},
		{name: "Datadog", openDB: openWithDatadog, hidesIsValid: true},
		{name: "Datadog with comments", openDB: openWithDatadogComments, hidesIsValid: true},
		{name: "New Relic", openDB: openWithNewRelic, hidesIsValid: true},
		{name: "ocsql", openDB: openWithOcsql, hidesIsValid: true, hidesResetSession: true},
	}
)

// mayRefuseEmptyKey reports whether err is the documented refusal of a sql.Conn with no tenant. If the
// wrapper hides ResetSession, that looks like a later call of the previous sql.Conn.
func (w wrapper) mayRefuseEmptyKey(path queryPath, tenant string, err error) bool {
	isRefused := err != nil && strings.Contains(err.Error(), "its context has no session key")
	return isRefused && w.hidesResetSession && path.usesConn() && tenant == ""
}

func forEachWrapper(t *testing.T, test func(*testing.T, wrapper)) {
	for _, w := range wrappers {
		t.Run(w.name, func(t *testing.T) { test(t, w) })
	}
}

func forEachWrapperThatForwardsResetSession(t *testing.T, test func(*testing.T, wrapper)) {
	for _, w := range wrappers {
		if !w.hidesResetSession {
			t.Run(w.name, func(t *testing.T) { test(t, w) })
		}
	}
}

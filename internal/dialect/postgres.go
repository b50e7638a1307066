package dialect

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

var postgres = &Server{
	Deployment:         Networked,
	MayQueueFirstCall:  true,
	ReplansStatements:  true,
	HasTxLocalSettings: true,
	classifyError:      classifyPostgresError,
	classifyMessage:    classifyPostgresMessage,
}

var postgresDrivers = []*Dialect{
	{
		postgres,
		DriverQuirks{CommitRecovery: NoRecovery, ResetPings: true, ResetRunsUserCode: true, SharesStatements: true},
		[]string{"pgx", "pgx/v4", "pgx/v5"}, []string{"/jackc/pgx/"},
	},
	{
		postgres,
		DriverQuirks{CommitRecovery: NoRecovery, PingMasksErrors: true, AutoPrepare: AlwaysBenefits},
		[]string{"postgres", "postgresql", "pq", "lib/pq"}, []string{"/lib/pq/"},
	},
	{postgres, DriverQuirks{CommitRecovery: NoRecovery}, []string{"pg", "pgdriver"}, []string{"/bun/driver/pgdriver/"}},
}

// sqlStateError matches the errors of pgx and lib/pq.
type sqlStateError interface {
	error
	SQLState() string
}

// bunError matches bun's pgdriver.Error. Field takes a protocol field type: C is the
// SQLSTATE, V the untranslated severity and S the translated one.
type bunError interface {
	error
	Field(byte) string
}

func classifyPostgresError(err error) Class {
	if e, ok := errors.AsType[sqlStateError](err); ok {
		return classifySQLState(e.SQLState(), getSeverity(e), e.Error())
	}
	if e, ok := errors.AsType[bunError](err); ok {
		return classifySQLState(e.Field('C'), cmp.Or(e.Field('V'), e.Field('S')), e.Error())
	}
	return Unknown
}

// getSeverity returns the untranslated severity of a pgx error, or else the
// translated one, which is all that lib/pq stores.
func getSeverity(err error) string {
	if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct {
		for _, name := range []string{"SeverityUnlocalized", "Severity"} {
			field, exists := v.Type().FieldByName(name)
			isOwnField := exists && len(field.Index) == 1 // Reading through a nil embedded pointer would panic.
			if isOwnField && v.Field(field.Index[0]).String() != "" {
				return v.Field(field.Index[0]).String()
			}
		}
	}
	return ""
}

var sqlStatePattern = regexp.MustCompile(`\(SQLSTATE[ =](\w{5})\)$`)

func classifyPostgresMessage(message string) Class {
	if match := sqlStatePattern.FindStringSubmatch(message); match != nil {
		return classifySQLState(match[1], "", message)
	}
	return Unknown
}

// classifySQLState classifies an error by its SQLSTATE and severity. severity is empty
// if it is unknown, and on lib/pq it is translated according to lc_messages.
func classifySQLState(state, severity, message string) Class {
	stateClass := state[:min(2, len(state))]
	switch {
	case stateClass == "" || stateClass == "HY": // HY is ODBC's general error, not PostgreSQL's.
		return Unknown
	case stateClass == "28":
		return LoginRefused
	case state == "53300":
		return TooManySessions
	case state == "08P01":
		return classifyProtocolViolation(message)
	case severity == "FATAL" || severity == "PANIC":
		return Dead
	case stateClass == "08" || slices.Contains(postgresTerminationStates, state):
		// postgres_fdw reports these states of its remote server with the severity
		// ERROR, on a healthy session. If severity is translated, a ping decides. A draining
		// CockroachDB node also uses ERROR, and then closes the connection.
		switch {
		case severity == "ERROR" && !strings.Contains(message, "server is shutting down"):
			return Ordinary
		case severity == "" && stateClass != "08":
			return Dead
		}
		return Suspect
	case state == "25006":
		return ReadOnly
	case state == "42P05":
		return NameTaken
	// A statement keeps its parameter types. They mismatch a column whose type has
	// changed (42804, 42846, 42883), and fail the lookup once dropped (XX000, whose
	// message is never translated).
	case slices.Contains([]string{"0A000", "26000", "42804", "42846", "42883"}, state),
		state == "XX000" && strings.Contains(message, "cache lookup failed for"):
		return Stale
	case slices.Contains([]string{"21", "22", "3D", "3F", "42", "XX"}, stateClass):
		return Mismatch
	}
	return Ordinary
}

// postgresTerminationStates are the shutdowns and timeouts that end a session.
var postgresTerminationStates = []string{"57P01", "57P02", "57P03", "57P04", "57P05", "25P03", "25P04"}

// classifyProtocolViolation classifies SQLSTATE 08P01, which is an invalid bind
// on PostgreSQL and also the state of every error that PgBouncer itself raises.
func classifyProtocolViolation(message string) Class {
	switch {
	case strings.Contains(message, "authentication failed"):
		return LoginRefused
	case strings.Contains(message, "no more connections"), strings.Contains(message, "client connections exceeded"):
		return TooManySessions
	case strings.Contains(message, "use SHOW HELP"): // The admin console's response to any SQL, including a ping.
		return Ordinary
	}
	return Suspect
}

// RewritesQuery reports whether arg makes pgx send a different query, as pgx.NamedArgs does.
func RewritesQuery(arg driver.NamedValue) bool {
	return !driver.IsValue(arg.Value) && reflect.ValueOf(arg.Value).MethodByName("RewriteQuery").IsValid()
}

// UnwrapAbortedTxError returns the server's error if err wraps SQLSTATE 25P02, as pgx's
// PrepareError does when it parses a query in an aborted transaction. Otherwise it returns err.
func UnwrapAbortedTxError(err error) error {
	if e, ok := errors.AsType[sqlStateError](err); ok && e.SQLState() == "25P02" {
		return e
	}
	return err
}

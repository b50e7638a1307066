package dialect

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"syscall"
	"testing"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/sijms/go-ora/v2/network"
	"github.com/stretchr/testify/assert"
)

type pgError struct{ state, Severity, message string }

func (e pgError) Error() string    { return e.message }
func (e pgError) SQLState() string { return e.state }

func newPgError(state string) error { return pgError{state: state} }

type bunErr string

func (e bunErr) Error() string           { return "bun" }
func (e bunErr) Field(field byte) string { return map[byte]string{'C': string(e)}[field] }

type godrorErr int

func (e godrorErr) Error() string    { return fmt.Sprintf("ORA-%05d: text", int(e)) }
func (e godrorErr) Code() int        { return int(e) }
func (e godrorErr) SQLState() string { return "HY000" }

type mssqlErr struct {
	number  int32
	message string
}

func (e mssqlErr) Error() string         { return e.message }
func (e mssqlErr) SQLErrorNumber() int32 { return e.number }

// fakeNetError implements net.Error, as ncruces/go-sqlite3's errors do.
type fakeNetError struct{ error }

func (fakeNetError) Timeout() bool   { return false }
func (fakeNetError) Temporary() bool { return false }

func assertClasses(t *testing.T, d *Dialect, table map[Class][]error) {
	for expected, errs := range table {
		for _, err := range errs {
			assert.Equal(t, expected, d.Classify(err), "%#v", err)
		}
	}
}

func TestClassifyRecognizesErrorsByTypeWithDefaultDialect(t *testing.T) {
	table := map[Class][]error{
		Unknown: {
			errors.New("no such table: t"), fakeNetError{errors.New("constraint")}, syscall.ENOENT,
			&url.Error{Err: errors.New("odd")},
		},
		Ordinary: {
			pgError{"23505", "", "key (ORA-03113) exists"}, newPgError("40001"), newPgError("57014"), bunErr("23505"),
			mssqlErr{2627, ""},
			pgError{"08001", "ERROR", "postgres_fdw"}, pgError{"57P01", "ERROR", "postgres_fdw"},
			network.NewOracleError(1), godrorErr(1),
			&network.OracleError{ErrMsg: "ORA-02068: severe error from a link\nORA-03113: end-of-file"},
			mssqlErr{18456, "mssql: The database is offline (4064)\nmssql: Login failed (18456)"},
		},
		Stale:             {newPgError("0A000"), newPgError("26000"), network.NewOracleError(4068), mssqlErr{8179, ""}},
		Mismatch:          {newPgError("42703"), newPgError("22P02"), network.NewOracleError(942)},
		ReadOnly:          {newPgError("25006"), bunErr("25006"), godrorErr(16000), mssqlErr{3906, ""}},
		TooManyStatements: {network.NewOracleError(1000)},
		TooManySessions:   {newPgError("53300"), network.NewOracleError(12516)},
		NameTaken:         {newPgError("42P05")},
		LoginRefused: {
			newPgError("28P01"), bunErr("28P01"), pgError{"08P01", "", "SASL authentication failed"},
			godrorErr(1017), network.NewOracleError(28000), mssqlErr{18456, ""},
		},
		Suspect: {
			context.Canceled, context.DeadlineExceeded, newPgError("08P01"), newPgError("08006"),
			network.NewOracleError(1013), godrorErr(600),
		},
		Dead: {
			driver.ErrBadConn, io.EOF, io.ErrUnexpectedEOF, os.ErrDeadlineExceeded, net.ErrClosed, syscall.EPIPE,
			&net.OpError{Err: context.Canceled},
			newPgError("57P01"), pgError{"57P01", "FATAL", ""}, mssqlErr{596, ""}, network.NewOracleError(2396),
			network.NewOracleError(28), godrorErr(3106),
			&network.OracleError{
				ErrMsg: "ORA-00604: error at recursive level 1\nORA-00028: your session has been killed",
			},
		},
	}
	for class, errs := range table {
		for _, err := range errs {
			table[class] = append(table[class], fmt.Errorf("wrapped: %w", err))
		}
	}
	assertClasses(t, Default, table)
}

func TestClassifyParsesUntypedMessageOnlyWithItsOwnDialect(t *testing.T) {
	for name, table := range map[string]map[Class][]error{
		"mysql": {
			Unknown: {errors.New("invalid connection"), errors.New("ORA-00028")},
			Ordinary: {
				errors.New("Error 1062 (23000): Duplicate entry 'ORA-03113'"),
				errors.New("Error 1290 (HY000): running with --secure-file-priv"),
			},
			Stale: {errors.New("Error 1615 (HY000): re-prepare")},
			ReadOnly: {
				errors.New("Error 1290 (HY000): running with the --read-only option"),
				errors.New("Error 1874 (HY000): read only"),
			},
			LoginRefused: {
				errors.New("Error 1045 (28000): Access denied"), errors.New("Error 4150 (HY000): blocked"),
			},
			TooManyStatements: {errors.New("Error 1461 (42000): too many")},
			Dead: {
				errors.New("Error 1927 (70100): Connection was killed"),
				errors.New("wrapped: Error 3169 (HY000): killed"),
			},
		},
		"oracle": {
			ReadOnly: {errors.New("ORA-16000")},
			Suspect:  {errors.New(`cannot convert "ORA-28"`)},
			Dead:     {errors.New("ORA-02396: exceeded maximum idle time"), errors.New("TTC error: received code 9")},
		},
	} {
		assertClasses(t, LookupByName(name), table)
		for _, errs := range table {
			assertClasses(t, Default, map[Class][]error{Unknown: errs})
			assertClasses(t, LookupByName("sqlite"), map[Class][]error{
				Ordinary: append(errs, io.EOF, context.Canceled),
				Dead:     {driver.ErrBadConn},
			})
		}
	}
}

func TestClassifyDialParsesMessagesOfEveryServer(t *testing.T) {
	for message, expected := range map[string]struct {
		class         Class
		locksAccounts bool
	}{
		"connect: ORA-01017: invalid username/password":      {LoginRefused, true},
		"390100 (08004): Incorrect username or password":     {LoginRefused, true},
		"mssql: Login failed for user 'a'. (18456)":          {LoginRefused, true},
		"code: 516, message: default: Authentication failed": {LoginRefused, false},
		"FATAL: wrong password (SQLSTATE=28P01)":             {LoginRefused, false},
		"Error 1045 (28000): Access denied":                  {LoginRefused, false},
		"Error 1040: Too many connections":                   {TooManySessions, false},
		"connection refused":                                 {Unknown, false},
	} {
		class, locksAccounts := Default.ClassifyDial(errors.New(message))
		assert.Equal(t, expected.class, class, message)
		assert.Equal(t, expected.locksAccounts, locksAccounts, message)
	}
}

type rawWrapper struct{ driver.Conn }

func (w rawWrapper) Raw() driver.Conn { return w.Conn }

type unwrapWrapper struct{ driver.Conn }

func (w unwrapWrapper) Unwrap() driver.Conn { return w.Conn }

type tracedConn struct{ driver.Conn }

func (w tracedConn) WrappedConn() driver.Conn { return w.Conn }

func TestDetectFindsDialectByTypeOrNameThroughWrappers(t *testing.T) {
	goOra := LookupByName(" Oracle ")
	assert.Same(t, goOra, DetectFromConnector(go_ora.NewConnector("")))
	assert.Same(t, goOra, DetectFromConn(rawWrapper{unwrapWrapper{tracedConn{new(go_ora.Connection)}}}))
	assert.Nil(t, DetectFromConn(rawWrapper{}))
	assert.Nil(t, DetectFromConnector(nil))
	assert.Nil(t, LookupByName(""))
	for registered, name := range map[string]string{
		"pgx/v5":         "pgx",
		"pgx-otelsql-0":  "pgx",
		"nrmysql":        "mysql",
		"ocsql-postgres": "postgres",
		"test driver 1":  "",
	} {
		assert.True(t, LookupByName(name) == DetectFromDriverName(registered), registered)
	}
}

package dialect

import (
	"errors"
	"runtime/debug"
	"testing"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/sijms/go-ora/v2/network"
	"github.com/stretchr/testify/assert"
)

// pgxError has both severity fields of pgconn.PgError.
type pgxError struct{ state, Severity, SeverityUnlocalized string }

func (e pgxError) Error() string    { return e.Severity }
func (e pgxError) SQLState() string { return e.state }

// bunFields is a pgdriver.Error with the given protocol fields.
type bunFields map[byte]string

func (e bunFields) Error() string           { return e['M'] }
func (e bunFields) Field(field byte) string { return e[field] }

func TestClassifyReportsErrorsThatPersistOnLiveSessionAsUnusable(t *testing.T) {
	assertClasses(t, LookupByName("mysql"), map[Class][]error{Unusable: {
		errors.New("Error 1047 (08S01): WSREP has not yet prepared node for application use"),
		errors.New("Error 1047 (08S01): Unknown command"),
		errors.New("Error 1820 (HY000): You must SET PASSWORD before executing this statement"),
	}})
	assertClasses(t, Default, map[Class][]error{
		Unusable: {
			godrorErr(1219), godrorErr(25402), network.NewOracleError(16456), network.NewOracleError(2020),
			network.NewOracleError(4030),
			&network.OracleError{
				ErrMsg: "ORA-04061: existing state of package has been invalidated\n" +
					"ORA-06508: could not find program unit",
			},
			mssqlErr{976, ""}, mssqlErr{3971, ""},
		},
		// ORA-04068 has discarded the invalid package state, so the next call succeeds.
		Stale: {
			&network.OracleError{
				ErrMsg: "ORA-04068: existing state has been discarded\nORA-04061: existing state has been invalidated",
			},
		},
	})
}

func TestClassifyDistinguishesOracleSessionLimitsFromCallLimits(t *testing.T) {
	assertClasses(t, Default, map[Class][]error{
		Dead:     {godrorErr(2390), godrorErr(2392), godrorErr(2394), godrorErr(2397)},
		Ordinary: {godrorErr(2393), godrorErr(2395)},
	})
}

func TestClassifyDoesNotApplyDatabaseLinkErrorsToLocalServer(t *testing.T) {
	overLink := func(message string) error {
		return &network.OracleError{ErrMsg: message + "\nORA-02063: preceding line from REMOTE"}
	}
	assertClasses(t, Default, map[Class][]error{
		Ordinary: {overLink("ORA-16000: database open for read-only access"), overLink("ORA-01219: database not open")},
		Unusable: {overLink("ORA-02396: exceeded maximum idle time")},
	})
}

func TestClassifyReadsMessageWhenMySQLNumberIsAmbiguous(t *testing.T) {
	assertClasses(t, LookupByName("mysql"), map[Class][]error{
		Dead: {errors.New("Error 4031 (HY000): The client was disconnected by the server because of inactivity")},
		Ordinary: {
			errors.New("Error 4031 (HY000): Referenced trigger 'audit' " +
				"for the given action time and event type does not exist"),
			errors.New("Error 4031 (HY000): Referenced trigger 'The client was disconnected' " +
				"for the given action time does not exist"),
			errors.New("Error 2013 (45000): raised by SIGNAL"),
			errors.New("Error 1047 (45000): raised by SIGNAL"),
			errors.New("update read_only_flags: Error 1290 (HY000): running with the --secure-file-priv option"),
		},
		Suspect: {errors.New("Error 1153 (08S01): Got a packet bigger than 'max_allowed_packet' bytes")},
	})
}

func TestClassifyReportsErrorsThatPersistOnStatementAsStale(t *testing.T) {
	assertClasses(t, Default, map[Class][]error{
		Stale: {
			pgError{"XX000", "ERROR", "ERROR: cache lookup failed for type 16387 (SQLSTATE XX000)"},
			pgError{"XX000", "FEHLER", "pq: cache lookup failed for type 16515 (XX000)"},
			newPgError("42804"), newPgError("42846"), newPgError("42883"),
			network.NewOracleError(932), network.NewOracleError(1410), godrorErr(10632),
		},
		Mismatch: {
			pgError{"XX000", "ERROR", "tuple concurrently updated"},
			pgError{"22P02", "ERROR", `invalid input "cache lookup failed for"`},
		},
	})
}

func TestClassifyPrefersUntranslatedPostgresSeverity(t *testing.T) {
	assertClasses(t, Default, map[Class][]error{
		Ordinary: {
			pgxError{"57P01", "FEHLER", "ERROR"}, pgxError{"08006", "ОШИБКА", "ERROR"}, pgxError{"57P01", "ERROR", ""},
			bunFields{'C': "57P01", 'S': "FEHLER", 'V': "ERROR"}, pgError{"23505", "FEHLER", ""},
		},
		Dead: {
			pgxError{"57P01", "ВАЖНО", "FATAL"}, bunFields{'C': "57P01", 'S': "ВАЖНО", 'V': "FATAL"},
			pgxError{"40001", "FATAL", "FATAL"}, pgError{"XX000", "PANIC", ""},
		},
		// lib/pq has only the translated severity.
		Suspect: {pgError{"57P01", "FEHLER", ""}, pgError{"57P01", "ВАЖНО", ""}, pgError{"08006", "ОШИБКА", ""}},
	})
}

func TestClassifyDistinguishesPgBouncerErrorsByMessage(t *testing.T) {
	assertClasses(t, Default, map[Class][]error{
		TooManySessions: {
			pgError{"08P01", "FATAL", "no more connections allowed (max_client_conn)"},
			pgError{"08P01", "FATAL", "client connections exceeded (max_db_client_connections)"},
		},
		Ordinary: {pgError{"08P01", "ERROR", "invalid command 'SELECT 1', use SHOW HELP;"}},
		Suspect:  {pgError{"08P01", "FATAL", "query_wait_timeout"}},
	})
}

func TestClassifyDialReportsDisabledSQLServerAccountAsRefusedLogin(t *testing.T) {
	for _, err := range []error{
		mssqlErr{18470, ""}, errors.New("mssql: Login failed for user 'a'. Reason: The account is disabled. (18470)"),
	} {
		class, locksAccounts := Default.ClassifyDial(err)
		assert.Equal(t, LoginRefused, class)
		assert.True(t, locksAccounts)
	}
}

func TestGodrorResetsServerSessionOnlyInOldVersions(t *testing.T) {
	for version, expected := range map[string]bool{
		"v0.9.1":   true,
		"v0.49.3":  true,
		"v0.50.0":  true,
		"v0.51.0":  false,
		"v0.100.0": false,
		"v1.0.0":   false,
	} {
		build := &debug.BuildInfo{Deps: []*debug.Module{{Path: "github.com/godror/godror", Version: version}}}
		assert.Equal(t, expected, hasOldGodror(build, true), version)
	}
	assert.True(t, hasOldGodror(nil, false))
	assert.False(t, LookupByName("godror").ResetsServerSession)
}

func TestIsLOBColumnMatchesGoOraTypeNames(t *testing.T) {
	for columnType, expected := range map[go_ora.TNSType]bool{
		go_ora.OCIClobLocator: true, go_ora.OCIBlobLocator: true, go_ora.OCIFileLocator: true, go_ora.XMLType: true,
		go_ora.VECTOR: true,
		go_ora.NUMBER: false, go_ora.NCHAR: false, go_ora.LongVarChar: false, go_ora.LongRaw: false,
	} {
		assert.Equal(t, expected, IsLOBColumn(columnType.String()), columnType)
	}
}

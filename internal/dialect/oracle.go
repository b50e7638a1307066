package dialect

import (
	"errors"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
)

// Each cached statement holds a cursor, and OPEN_CURSORS is commonly 300. A larger
// StatementCache would cause ORA-01000.
var oracle = &Server{
	Deployment:              Networked,
	LocksAccounts:           true,
	StatementCache:          200,
	LimitsCursorsPerSession: true,
	ParsesAtExecution:       true,
	StatementsHoldObjects:   true,
	classifyError:           classifyOracleError,
	classifyMessage:         classifyOracleMessage,
}

var oracleDrivers = []*Dialect{
	{
		oracle,
		DriverQuirks{
			CommitRecovery:      CallRollback,
			HasAsyncCancel:      true,
			CachesArgumentTypes: true,
			RetainsLOBs:         true,
			AutoPrepare:         AlwaysBenefits,
		},
		[]string{"oracle", "go-ora"}, []string{"/go-ora/"},
	},
	{
		oracle,
		DriverQuirks{ResetsServerSession: hasOldGodror(debug.ReadBuildInfo())},
		[]string{"godror"}, []string{"/godror/"},
	},
}

var oldGodrorVersion = regexp.MustCompile(`^v0\.([1-4]?\d|50)\.`)

// hasOldGodror reports whether the program may be built with a godror before
// v0.51, whose ResetSession can swap the server session for another.
func hasOldGodror(build *debug.BuildInfo, isKnown bool) bool {
	return !isKnown || slices.ContainsFunc(build.Deps, func(module *debug.Module) bool {
		return module.Path == "github.com/godror/godror" && oldGodrorVersion.MatchString(module.Version)
	})
}

var (
	// oracleCodePattern captures the first code, or the one that ORA-00604 wraps.
	oracleCodePattern = regexp.MustCompile(`(?s)(?:ORA-0*604\b.*?)?ORA-(\d+)`)
	oracleCodes       = codeTable{
		// go-ora detects only some of these: after ORA-02396 it reports the connection as reusable.
		Dead: {
			22, 28, 31, 45, 378, 602, 603, 609, 1012, 1014, 1033, 1034, 1041, 1043, 1089, 1090, 1092,
			2390, 2392, 2394, 2396, 2397, 2399, 3106, 3113, 3114, 3122, 3135, 3136,
			12153, 12528, 12537, 12547, 12570, 12571, 12572, 12583, 27146, 28511, 28547, 56600,
		},
		Suspect:           {600, 1013, 3156, 12161, 25408},
		LoginRefused:      {1005, 1017, 1045, 28000, 28001},
		ReadOnly:          {16000},
		Stale:             {932, 1001, 1003, 1007, 1410, 4068, 8103, 10632},
		Mismatch:          {904, 913, 942, 947, 1722},
		TooManyStatements: {1000},
		TooManySessions:   {18, 19, 20, 2391, 12516, 12518, 12519, 12520, 12602},
		Unusable: {
			1109, 1219, 16456, // the database is closed, or has switched over to standby
			2020, 2046, 2067, 25402, // the session holds too many database links, or an unfinished transaction
			4030,             // the session's server process is out of memory
			4061, 4065, 6508, // invalid package state, which only a leading ORA-04068 discards
		},
	}
)

// goOraError matches go-ora's *network.OracleError.
type goOraError interface {
	error
	Bad() bool
}

// godrorError also matches SQLite's errors, so the message must start with ORA-.
type godrorError interface {
	error
	Code() int
}

func classifyOracleError(err error) Class {
	if e, ok := errors.AsType[goOraError](err); ok {
		return classifyOracleCode(e.Error())
	}
	if e, ok := errors.AsType[godrorError](err); ok && strings.HasPrefix(e.Error(), "ORA-") {
		return classifyOracleCode(e.Error())
	}
	return Unknown
}

// classifyOracleCode classifies the first code in message. ORA-02063 marks that
// code as the remote server's, received over a database link: the local session
// is alive, but may keep using the dead link.
func classifyOracleCode(message string) Class {
	class := oracleCodes.classifyMatch(message, oracleCodePattern)
	switch {
	case !strings.Contains(message, "\nORA-02063:"):
		return class
	case class == Dead:
		return Unusable
	}
	return Ordinary
}

var databaseLinkPattern = regexp.MustCompile(`[\w$#"]@`)

// MayUseDatabaseLink reports whether query has a name such as employee@remote.
func MayUseDatabaseLink(query string) bool { return databaseLinkPattern.MatchString(query) }

// IsLOBColumn reports whether go-ora reads a column through a LOB locator, given
// the result of ColumnTypeDatabaseTypeName. See DriverQuirks.RetainsLOBs.
func IsLOBColumn(typeName string) bool {
	const vectorTypeName = "TNSType(127)"
	return strings.HasSuffix(typeName, "Locator") || typeName == "XMLType" || typeName == vectorTypeName
}

func classifyOracleMessage(message string) Class {
	if strings.HasPrefix(message, "TTC error") { // go-ora's protocol stream is out of sync.
		return Dead
	}
	class := classifyOracleCode(message)
	if class == Dead && !strings.HasPrefix(message, "ORA-") {
		return Suspect // The code may be part of a quoted argument.
	}
	return class
}

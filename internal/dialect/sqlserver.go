package dialect

import (
	"errors"
	"regexp"
)

var sqlServer = &Server{
	Deployment:        Networked,
	LocksAccounts:     true,
	ReplansStatements: true, // The driver sends the query with each execution.
	classifyError:     classifySQLServerError,
	classifyMessage:   classifySQLServerMessage,
}

var sqlServerDrivers = []*Dialect{
	{
		sqlServer,
		DriverQuirks{ResetsServerSession: true},
		[]string{"sqlserver", "mssql", "azuresql"}, []string{"/go-mssqldb/"},
	},
}

var (
	sqlServerCodePattern   = regexp.MustCompile(`(?s)mssql: .* \((\d+)\)$`)
	databaseOfflinePattern = regexp.MustCompile(`\(406[024]\)|Cannot open (user default )?database`)
	sqlServerCodes         = codeTable{
		Dead:            {233, 596, 6005, 10053, 10054, 40197, 40613},
		LoginRefused:    {18456, 18470, 18486, 18487, 18488},
		ReadOnly:        {3906},
		Stale:           {8179},
		Mismatch:        {207, 208},
		TooManySessions: {10928, 10929, 10936, 17809},
		// 976 and 983: the availability replica is not accessible. 3971: the
		// session's transaction cannot be resumed.
		Unusable: {976, 983, 3971},
	}
)

type sqlServerError interface {
	error
	SQLErrorNumber() int32
}

func classifySQLServerError(err error) Class {
	if e, ok := errors.AsType[sqlServerError](err); ok {
		return excludeOfflineDatabase(sqlServerCodes.classifyCode(int(e.SQLErrorNumber())), e.Error())
	}
	return Unknown
}

func classifySQLServerMessage(message string) Class {
	return excludeOfflineDatabase(sqlServerCodes.classifyMatch(message, sqlServerCodePattern), message)
}

// excludeOfflineDatabase changes LoginRefused to Ordinary if the login's database is
// offline: the server then sends 18456 although the password is correct.
func excludeOfflineDatabase(class Class, message string) Class {
	if class == LoginRefused && databaseOfflinePattern.MatchString(message) {
		return Ordinary
	}
	return class
}

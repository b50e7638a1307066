package dialect

import (
	"regexp"
	"strings"
)

const mysqlPackage = "/go-sql-driver/mysql/"

var mysql = &Server{
	Deployment:           Networked,
	DetectsSchemaChanges: true,
	CachesValueTypes:     true,
	classifyError:        newPackageClassifier(mysqlPackage, classifyMySQLMessage),
	classifyMessage:      classifyMySQLMessage,
}

var mysqlDrivers = []*Dialect{
	{mysql, DriverQuirks{AutoPrepare: BenefitsAfterSkip}, []string{"mysql", "mariadb"}, []string{mysqlPackage}},
}

var (
	// mysqlErrorPattern captures the error number, the SQLSTATE and the message.
	mysqlErrorPattern = regexp.MustCompile(`(?:^|: )Error (\d+)(?: \((\w{5})\))?: (.*)`)
	mysqlCodes        = codeTable{
		Dead:              {1053, 1927, 2006, 2013, 3032, 3169},
		LoginRefused:      {1044, 1045, 1129, 1698, 1862, 3118, 3955, 4150, 4151},
		ReadOnly:          {1792, 1836, 1874},
		Stale:             {1243, 1615},
		Mismatch:          {1054, 1136, 1146},
		TooManyStatements: {1461},
		TooManySessions:   {1040, 1203, 1226},
		// 1047: a Galera node is out of its cluster; older versions word it
		// "Unknown command". 1820: the password had expired at login.
		Unusable: {1047, 1820},
	}
)

func classifyMySQLMessage(errorText string) Class {
	match := mysqlErrorPattern.FindStringSubmatch(errorText)
	if match == nil {
		return Unknown
	}
	number, state, message := match[1], match[2], match[3]
	class := mysqlCodes.classifyMatch(errorText, mysqlErrorPattern)
	switch {
	case state == "45000": // SIGNAL can raise any number.
		return Ordinary
	case class != Ordinary:
		return class
	case number == "1290" && (strings.Contains(message, "read-only") || strings.Contains(message, "read_only")):
		return ReadOnly // 1290 is the number for every server option that forbids a statement.
	case number == "4031" && strings.HasPrefix(message, "The client was disconnected"):
		return Dead // On MariaDB, 4031 is a missing trigger.
	case strings.HasPrefix(state, "08"):
		return Suspect
	}
	return Ordinary
}

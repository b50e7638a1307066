package dialect

import "regexp"

const snowflakePackage = "/gosnowflake/"

var snowflake = &Server{
	Deployment:        Networked,
	LocksAccounts:     true,
	ReplansStatements: true, // The driver sends the query with each execution.
	classifyError:     newPackageClassifier(snowflakePackage, classifySnowflakeMessage),
	classifyMessage:   classifySnowflakeMessage,
}

var snowflakeDrivers = []*Dialect{
	{snowflake, DriverQuirks{ReadsQueryOptionsAtConnect: true}, []string{"snowflake"}, []string{snowflakePackage}},
}

var (
	snowflakeCodePattern = regexp.MustCompile(`(?:^|: )(\d{6})(?: \(\w{5}\))?: `)
	snowflakeCodes       = codeTable{LoginRefused: {390100}}
)

func classifySnowflakeMessage(message string) Class {
	return snowflakeCodes.classifyMatch(message, snowflakeCodePattern)
}

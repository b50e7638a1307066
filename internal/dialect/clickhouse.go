package dialect

import "regexp"

var clickHouse = &Server{
	Deployment:      Networked,
	classifyError:   newPackageClassifier("/ClickHouse/", classifyClickHouseMessage),
	classifyMessage: classifyClickHouseMessage,
}

// In clickhouse-go, Prepare opens the batch that Commit sends. After a skipped
// Prepare, Commit would send nothing and report success.
var clickHouseDrivers = []*Dialect{
	{
		clickHouse,
		DriverQuirks{
			PrepareOpensBatch:          true,
			ReadsQueryOptionsAtConnect: true,
			CommitRecovery:             NoRecovery,
			RollbackClosesConn:         true,
		},
		[]string{"clickhouse"}, []string{"/clickhouse-go/"},
	},
}

var (
	clickHouseCodePattern = regexp.MustCompile(`\bcode: (\d+), message: `)
	clickHouseCodes       = codeTable{LoginRefused: {516}}
)

func classifyClickHouseMessage(message string) Class {
	return clickHouseCodes.classifyMatch(message, clickHouseCodePattern)
}

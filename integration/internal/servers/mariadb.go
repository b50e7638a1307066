package servers

import (
	"fmt"
	"path/filepath"
	"syscall"

	"github.com/go-sql-driver/mysql"
)

var mariaDBType = serverType{
	program:        "mariadbd",
	debianPackage:  "mariadb-server",
	driver:         "mysql",
	adminUser:      "admin",
	database:       "main",
	formatDSN:      formatMariaDBDSN,
	shutdownSignal: syscall.SIGTERM,
	abortSignal:    syscall.SIGKILL,
	createUser:     "CREATE USER %s IDENTIFIED BY '%s'",
	grantDatabase:  "GRANT ALL ON %s.* TO %s",
	setPassword:    "ALTER USER %s IDENTIFIED BY '%s'",
	limitSessions:  "ALTER USER %s WITH MAX_USER_CONNECTIONS %d",
	listSessions:   "SELECT id FROM information_schema.processlist WHERE user = '%s' ORDER BY id",
	killSession:    "KILL CONNECTION %d",
	sessionID:      "SELECT CONNECTION_ID()",

	setReadOnly:    []string{"SET GLOBAL read_only = 1"},
	isReadOnly:     "SELECT @@global.read_only IN ('1', 'ON')",
	ignoreReadOnly: "GRANT READ_ONLY ADMIN ON *.* TO %s",
}

const mySQLProgram = "mysqld"

// MariaDB is a MariaDB or MySQL server. Its DSNs are in go-sql-driver's form and
// have no parameters, so some can be appended after a question mark.
type MariaDB struct{ *Server }

// IsMySQL reports whether the server is MySQL rather than MariaDB.
func (s *Server) IsMySQL() bool { return s.serverType.program == mySQLProgram }

// StartMariaDB starts an empty server. It is MySQL if POOL_SERVERS lists mysqld before mariadbd.
func StartMariaDB() (*MariaDB, error) {
	k, install := mariaDBType, installMariaDB
	// MariaDB's directory also contains a mysqld, so mariadbd is searched for first.
	configuredPath, err := findInConfiguredDirectories(k.program, mySQLProgram)
	if err != nil {
		return nil, err
	}
	if filepath.Base(configuredPath) == mySQLProgram {
		k.program, install = mySQLProgram, installMySQL
		k.ignoreReadOnly = "GRANT SUPER ON *.* TO %s"
	}
	server, err := launchServer(k, func(s *Server) ([]string, error) { return prepareMariaDB(s, install) })
	if err != nil {
		return nil, err
	}
	return &MariaDB{server}, nil
}

// installer creates the data directory. It returns args plus the server's own arguments.
type installer func(s *Server, args ...string) ([]string, error)

func installMariaDB(s *Server, args ...string) ([]string, error) {
	install, err := findProgram("mariadb-install-db", s.serverType.debianPackage)
	if err != nil {
		return nil, err
	}
	args = append(args, "--innodb-log-file-size=16M", "--debug-no-sync")
	return args, s.dataDir.run(install, append(args, "--skip-test-db")...)
}

func installMySQL(s *Server, args ...string) ([]string, error) {
	args = append(args, "--innodb-redo-log-capacity=16M", "--innodb-flush-method=nosync", "--skip-log-bin")
	if err := s.dataDir.run(s.program, append(args, "--initialize-insecure")...); err != nil {
		return nil, err
	}
	return append(args, "--mysqlx=off"), nil // It would listen on a fixed port, on every address.
}

const mariaDBInitSQL = `CREATE DATABASE IF NOT EXISTS %[1]s;
CREATE USER IF NOT EXISTS %[2]s IDENTIFIED BY '%[3]s';
GRANT ALL ON *.* TO %[2]s WITH GRANT OPTION;
`

func prepareMariaDB(s *Server, install installer) ([]string, error) {
	args, err := install(s,
		"--no-defaults",
		"--datadir="+s.dataDir.joinPath("data"),
		"--tmpdir="+s.dataDir.dir, // a starting server deletes the temporary tables it finds there
		"--skip-name-resolve",
		"--innodb-flush-log-at-trx-commit=0",
		"--innodb-doublewrite=0",
	)
	if err != nil {
		return nil, err
	}
	initSQL := fmt.Sprintf(mariaDBInitSQL, s.serverType.database, s.serverType.adminUser, adminPassword)
	return append(args,
		"--bind-address="+loopback,
		"--port="+s.port,
		"--socket="+s.dataDir.joinPath("socket"),
		"--init-file="+s.dataDir.joinPath("init.sql"),
		"--character-set-server=utf8mb4",
		"--max-connections=300",
		"--max-connect-errors=4294967295", // aborted connections must not block the host
	), s.dataDir.writeFile("init.sql", initSQL)
}

func formatMariaDBDSN(login Login) string {
	config := mysql.NewConfig()
	config.Net, config.Addr = "tcp", login.Addr
	config.User, config.Passwd = login.User, login.Password
	config.DBName = login.Database
	return config.FormatDSN()
}

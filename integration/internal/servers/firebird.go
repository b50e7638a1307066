package servers

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
)

var firebirdType = serverType{
	program:        "firebird",
	debianPackage:  "firebird3.0-server",
	driver:         "firebirdsql",
	adminUser:      "sysdba",
	database:       "main",
	formatDSN:      formatFirebirdDSN,
	shutdownSignal: syscall.SIGTERM,
	abortSignal:    syscall.SIGKILL,
	createDatabase: func(s *Server, name string) error {
		return runFirebirdScript(s, fmt.Sprintf("CREATE DATABASE '%s';\n", name))
	},
}

const (
	// DatabaseAccess also makes a database's name relative to that directory.
	firebirdConfig = `RemoteBindAddress = %[1]s
RemoteServicePort = %[2]s
SecurityDatabase = %[3]s/security
DatabaseAccess = Restrict %[3]s
`
	firebirdInitSQL = `CREATE DATABASE 'security';
CREATE USER %s PASSWORD '%s';
COMMIT;
CREATE DATABASE '%s';
`
)

// StartFirebird starts an empty server that has only its administrator. The caller
// imports firebirdsql, so that other test binaries need not link it.
func StartFirebird() (*Server, error) {
	return launchServer(firebirdType, func(s *Server) ([]string, error) { return nil, prepareFirebird(s) })
}

// prepareFirebird makes the data directory the server's root, which is where it reads its configuration.
func prepareFirebird(s *Server) error {
	root := s.dataDir.dir
	s.dataDir.environment = []string{"FIREBIRD=" + root, "FIREBIRD_LOCK=" + root, "FIREBIRD_TMP=" + root}
	for _, name := range []string{"plugins", "intl", "firebird.msg"} {
		installedPaths, err := filepath.Glob("/usr/lib/*/firebird/3.0/" + name)
		if err != nil || len(installedPaths) == 0 {
			return errors.Join(err, &notInstalledError{name, s.serverType.debianPackage})
		}
		if err := os.Symlink(installedPaths[0], s.dataDir.joinPath(name)); err != nil {
			return err
		}
	}
	if err := s.dataDir.writeFile("firebird.conf", fmt.Sprintf(firebirdConfig, loopback, s.port, root)); err != nil {
		return err
	}
	initSQL := fmt.Sprintf(firebirdInitSQL, s.serverType.adminUser, adminPassword, s.serverType.database)
	return runFirebirdScript(s, initSQL)
}

// runFirebirdScript runs script on the database files directly, without the server.
func runFirebirdScript(s *Server, script string) error {
	isql, err := findProgram("isql-fb", "firebird3.0-utils")
	if err != nil {
		return err
	}
	if err := s.dataDir.writeFile("script.sql", script); err != nil {
		return err
	}
	return s.dataDir.run(isql, "-bail", "-quiet", "-user", s.serverType.adminUser, "-input", "script.sql")
}

func formatFirebirdDSN(login Login) string {
	return fmt.Sprintf("%s@%s/%s", url.UserPassword(login.User, login.Password), login.Addr, login.Database)
}

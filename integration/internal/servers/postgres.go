package servers

import (
	"errors"
	"net/url"
	"path/filepath"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the administrator's driver
)

var postgresType = serverType{
	program:        "postgres",
	debianPackage:  "postgresql",
	driver:         "pgx",
	adminUser:      "postgres",
	database:       "postgres",
	formatDSN:      formatPostgresDSN,
	shutdownSignal: syscall.SIGINT,
	abortSignal:    syscall.SIGQUIT,
	createUser:     "CREATE USER %s PASSWORD '%s'",
	grantDatabase:  "ALTER DATABASE %s OWNER TO %s",
	setPassword:    "ALTER USER %s PASSWORD '%s'",
	limitSessions:  "ALTER USER %s CONNECTION LIMIT %d",
	listSessions:   "SELECT pid FROM pg_stat_activity WHERE usename = '%s' ORDER BY pid",
	killSession:    "SELECT pg_terminate_backend(%d)",
	sessionID:      "SELECT pg_backend_pid()",

	setReadOnly:    []string{"ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"},
	isReadOnly:     "SELECT current_setting('transaction_read_only')::bool",
	ignoreReadOnly: "ALTER USER %s SET default_transaction_read_only = off",
}

// Postgres is a PostgreSQL server. Its DSNs are URLs for pgx and lib/pq that end in a query
// string, so more parameters can be appended after an ampersand.
type Postgres struct{ *Server }

// StartPostgres starts an empty server.
func StartPostgres() (*Postgres, error) {
	return launchPostgres(func(s *Server) error {
		if err := s.dataDir.writeFile("password", adminPassword); err != nil {
			return err
		}
		// MD5, because SCRAM spends milliseconds of processor time on each login.
		return runPostgresTool(s, "initdb", "--username="+s.serverType.adminUser, "--pwfile=password",
			"--auth=md5", "--encoding=UTF8", "--locale=C")
	})
}

// StartStandby starts a read-only streaming replica of p.
func (p *Postgres) StartStandby() (*Postgres, error) {
	return launchPostgres(func(s *Server) error {
		return runPostgresTool(s, "pg_basebackup", "--dbname="+p.DSN(), "--write-recovery-conf", "--checkpoint=fast")
	})
}

// Promote makes a standby writable, and waits until it is.
func (p *Postgres) Promote() error {
	var promoted bool
	if err := p.admin.QueryRow("SELECT pg_promote()").Scan(&promoted); err != nil {
		return err
	}
	if !promoted {
		return errors.New("pg_promote timed out")
	}
	return nil
}

func launchPostgres(createData func(*Server) error) (*Postgres, error) {
	server, err := launchServer(postgresType, func(s *Server) ([]string, error) {
		return []string{
			"-D", "data",
			"--listen_addresses=" + loopback,
			"--port=" + s.port,
			"--unix_socket_directories=",
			"--max_connections=300",
			"--fsync=off",
			"--full_page_writes=off",
		}, createData(s)
	})
	if err != nil {
		return nil, err
	}
	return &Postgres{server}, nil
}

// runPostgresTool runs a program that creates the data directory, from the server's installation.
func runPostgresTool(s *Server, name string, args ...string) error {
	return s.dataDir.run(filepath.Join(filepath.Dir(s.program), name), append(args, "--pgdata=data", "--no-sync")...)
}

func formatPostgresDSN(login Login) string {
	dsn := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(login.User, login.Password),
		Host:     login.Addr,
		Path:     login.Database,
		RawQuery: "sslmode=disable",
	}
	return dsn.String()
}

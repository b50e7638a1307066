package servers

import (
	"fmt"
	"syscall"
)

// PgBouncer admits only the administrator, to any database of the server behind it.
type PgBouncer struct{ *Server }

const pgBouncerConfig = `[databases]
* = host=%[1]s port=%[2]s

[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = md5
auth_file = users
admin_users = %[5]s
pool_mode = %[6]s
default_pool_size = %[4]d
max_client_conn = 300
ignore_startup_parameters = extra_float_digits
`

// StartPgBouncer starts a PgBouncer with the pool_mode poolMode that opens at most
// sessions connections to each of p's databases.
func (p *Postgres) StartPgBouncer(poolMode string, sessions int) (*PgBouncer, error) {
	k := postgresType
	k.program, k.debianPackage = "pgbouncer", "pgbouncer"
	k.abortSignal = syscall.SIGKILL
	server, err := launchServer(k, func(s *Server) ([]string, error) {
		if err := s.dataDir.writeFile("users", fmt.Sprintf("%q %q\n", k.adminUser, adminPassword)); err != nil {
			return nil, err
		}
		config := fmt.Sprintf(pgBouncerConfig, loopback, p.port, s.port, sessions, k.adminUser, poolMode)
		return []string{"pgbouncer.ini"}, s.dataDir.writeFile("pgbouncer.ini", config)
	})
	if err != nil {
		return nil, err
	}
	return &PgBouncer{server}, nil
}

package soak

import (
	"database/sql/driver"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/integration/internal/servers"
)

// target is a driver, and its own database behind its own proxy.
type target struct {
	name      string
	server    *servers.Server
	login     servers.Login
	proxy     *servers.Proxy
	bindType  int
	connector connectorFunc
}

type connectorFunc func(dsn string, sockets *socketCounter) (driver.Connector, error)

// startTargets configures the servers to close idle sessions. Nothing else releases the row
// locks of an unreachable session, or ends a driver call that ignores its context.
func startTargets(t *testing.T) []target {
	postgres := servers.NewPostgres(t).Server
	configureServer(t, postgres,
		"ALTER SYSTEM SET idle_in_transaction_session_timeout = '1s'",
		"ALTER SYSTEM SET idle_session_timeout = '3s'",
		"ALTER SYSTEM SET authentication_timeout = '3s'",
		"SELECT pg_reload_conf()")
	mariaDB := servers.NewMariaDB(t).Server
	configureServer(t, mariaDB, "SET GLOBAL wait_timeout = 3, connect_timeout = 3")
	if !mariaDB.IsMySQL() {
		configureServer(t, mariaDB, "SET GLOBAL idle_transaction_timeout = 1")
	}

	newTarget := func(name string, server *servers.Server, bindType int, connector connectorFunc) target {
		return target{name, server, server.NewLogin(t), servers.NewProxy(t, server.Addr()), bindType, connector}
	}
	return []target{
		newTarget("pgx", postgres, sqlx.DOLLAR, newPgxConnector),
		newTarget("pq", postgres, sqlx.DOLLAR, newPqConnector),
		newTarget("mysql", mariaDB, sqlx.QUESTION, newMySQLConnector),
	}
}

func configureServer(t *testing.T, server *servers.Server, statements ...string) {
	for _, statement := range statements {
		_, err := server.Admin().Exec(statement)
		require.NoError(t, err)
	}
}

func (tg target) newConnector(t *testing.T, addr string, sockets *socketCounter) driver.Connector {
	login := tg.login
	login.Addr = addr
	connector, err := tg.connector(tg.server.DSNFor(login), sockets)
	require.NoError(t, err)
	return connector
}

func (tg target) rebindQuery(query string) string { return sqlx.Rebind(tg.bindType, query) }

func newPgxConnector(dsn string, sockets *socketCounter) (driver.Connector, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	config.DialFunc = sockets.DialContext
	return stdlib.GetConnector(*config), nil
}

func newPqConnector(dsn string, sockets *socketCounter) (driver.Connector, error) {
	connector, err := pq.NewConnector(dsn)
	if err != nil {
		return nil, err
	}
	connector.Dialer(sockets)
	return connector, nil
}

func newMySQLConnector(dsn string, sockets *socketCounter) (driver.Connector, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	config.DialFunc, config.Logger = sockets.DialContext, &mysql.NopLogger{}
	return mysql.NewConnector(config)
}

// Package servers starts temporary PostgreSQL, MariaDB, PgBouncer, ClickHouse and Firebird
// servers from Debian's packages, and proxies that add latency or drop their traffic.
//
// The variable POOL_SERVERS lists directories, in the format of PATH, that are searched for
// the programs first. If one contains MySQL's mysqld, that replaces MariaDB.
//
// Each server listens on a free loopback port and stores its files in a temporary directory.
// The caller of a Start function must call Close. The New functions register that with the
// test's Cleanup.
package servers

package servers

import (
	"errors"
	"fmt"
	"net/url"
	"syscall"
)

var clickHouseType = serverType{
	program:        "clickhouse-server",
	debianPackage:  "clickhouse-server",
	driver:         "clickhouse",
	adminUser:      "default",
	database:       "default",
	formatDSN:      formatClickHouseDSN,
	shutdownSignal: syscall.SIGTERM,
	abortSignal:    syscall.SIGKILL,
}

const (
	clickHouseConfig = `<yandex>
	<listen_host>%s</listen_host>
	<tcp_port>%s</tcp_port>
	<path>%s/</path>
	<users_config>users.xml</users_config>
	<default_profile>default</default_profile>
	<mark_cache_size>16777216</mark_cache_size>
	<timezone>UTC</timezone>
	<logger><level>warning</level><console>1</console></logger>
</yandex>
`
	clickHouseUsers = `<yandex>
	<profiles><default/></profiles>
	<quotas><default/></quotas>
	<users>
		<default>
			<password>%s</password>
			<networks><ip>%s</ip></networks>
			<profile>default</profile>
			<quota>default</quota>
		</default>
	</users>
</yandex>
`
)

// StartClickHouse starts an empty server that has only its administrator. The caller
// imports clickhouse-go, so that other test binaries need not link it.
func StartClickHouse() (*Server, error) {
	return launchServer(clickHouseType, func(s *Server) ([]string, error) {
		config := fmt.Sprintf(clickHouseConfig, loopback, s.port, s.dataDir.joinPath("data"))
		return []string{"--config-file=" + s.dataDir.joinPath("config.xml")}, errors.Join(
			s.dataDir.writeFile("config.xml", config),
			s.dataDir.writeFile("users.xml", fmt.Sprintf(clickHouseUsers, adminPassword, loopback)),
		)
	})
}

func formatClickHouseDSN(login Login) string {
	dsn := url.URL{
		Scheme: "clickhouse",
		User:   url.UserPassword(login.User, login.Password),
		Host:   login.Addr,
		Path:   login.Database,
	}
	return dsn.String()
}

package servers

import (
	"fmt"
	"net"
	"os"
)

const galeraProvider = "/usr/lib/galera/libgalera_smm.so"

// StartGalera starts a MariaDB server as the only node of a new Galera cluster.
func StartGalera() (*MariaDB, error) {
	if _, err := os.Stat(galeraProvider); err != nil {
		return nil, &notInstalledError{galeraProvider, "galera-4"}
	}
	replicationPort, err := findFreePort()
	if err != nil {
		return nil, err
	}
	replicationAddr := net.JoinHostPort(loopback, replicationPort)
	server, err := launchServer(mariaDBType, func(s *Server) ([]string, error) {
		args, err := prepareMariaDB(s, installMariaDB)
		return append(args,
			"--binlog-format=ROW",
			"--wsrep-on=ON",
			"--wsrep-provider="+galeraProvider,
			"--wsrep-cluster-address=gcomm://", // no peers: bootstrap a cluster
			"--wsrep-node-address="+replicationAddr,
			// By default Galera listens on every address, and allocates a 128 MiB cache file.
			fmt.Sprintf("--wsrep-provider-options=gmcast.listen_addr=tcp://%s;gcache.size=8M", replicationAddr),
		), err
	})
	if err != nil {
		return nil, err
	}
	return &MariaDB{server}, nil
}

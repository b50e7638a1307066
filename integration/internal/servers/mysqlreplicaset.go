package servers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// NewMariaDBReplicaSet is StartMariaDBReplicaSet for as long as the test lasts.
func NewMariaDBReplicaSet(t testing.TB, replicaCount int, usesGTIDs bool) *ReplicaSet {
	t.Helper()
	return StartForTest(t, func() (*ReplicaSet, error) { return StartMariaDBReplicaSet(replicaCount, usesGTIDs) })
}

// StartMariaDBReplicaSet starts a primary and replicaCount replicas of the server that StartMariaDB starts.
// Every host restarts with read_only set. usesGTIDs is MySQL's gtid_mode; MariaDB always has GTIDs.
func StartMariaDBReplicaSet(replicaCount int, usesGTIDs bool) (_ *ReplicaSet, err error) {
	s := new(ReplicaSet)
	defer s.closeOnError(&err)
	// The hosts start concurrently, because MySQL spends much of its start and shutdown waiting.
	hosts, errs := make([]*Host, replicaCount+1), make([]error, replicaCount+1)
	var group sync.WaitGroup
	for index := range hosts {
		group.Go(func() {
			server, err := StartMariaDB()
			if err == nil {
				hosts[index] = &Host{server.Server, newMySQLReplication(server.IsMySQL(), usesGTIDs)}
				err = hosts[index].restartWithBinaryLog(index+1, usesGTIDs)
			}
			errs[index] = err
		})
	}
	group.Wait()
	s.Hosts = slices.DeleteFunc(hosts, func(h *Host) bool { return h == nil })
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	primary := s.Hosts[0]
	if err := primary.ExecAsAdmin("SET GLOBAL read_only = 0"); err != nil {
		return nil, err
	}
	s.Login, err = primary.CreateLogin()
	if err != nil {
		return nil, err
	}
	for _, replica := range s.Hosts[1:] {
		if err := replica.Follow(primary); err != nil {
			return nil, err
		}
		if err := replica.waitForGrant(s.Login); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// restartWithBinaryLog drops the init file, whose statements would be commits that the other hosts lack.
func (h *Host) restartWithBinaryLog(serverID int, usesGTIDs bool) error {
	h.Stop()
	h.args = slices.DeleteFunc(h.args, func(arg string) bool {
		return arg == "--skip-log-bin" || strings.HasPrefix(arg, "--init-file=")
	})
	h.args = append(h.args, fmt.Sprint("--server-id=", serverID), "--log-bin=binlog", "--relay-log=relay",
		"--sync-binlog=0", "--read-only")
	switch {
	case !h.IsMySQL():
		h.args = append(h.args, "--log-slave-updates")
	case usesGTIDs:
		h.args = append(h.args, "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
	default:
		h.args = append(h.args, "--gtid-mode=OFF")
	}
	return h.Start()
}

func (h *Host) waitForGrant(login Login) error {
	const query = "SELECT 1 FROM mysql.db WHERE user = ?"
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(10 * time.Millisecond) {
		err := h.admin.QueryRow(query, login.User).Scan(new(int))
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func newMySQLReplication(isMySQL, usesGTIDs bool) replicationDialect {
	change := "CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = '%s', MASTER_PASSWORD = '%s', " +
		"MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = current_pos"
	if isMySQL {
		change = "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = '%s', " +
			"SOURCE_PASSWORD = '%s', SOURCE_CONNECT_RETRY = 1, GET_SOURCE_PUBLIC_KEY = 1"
		if usesGTIDs {
			change += ", SOURCE_AUTO_POSITION = 1"
		}
	}
	return replicationDialect{
		promote:      []string{"STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0"},
		pauseReplay:  []string{"STOP REPLICA SQL_THREAD"},
		resumeReplay: []string{"START REPLICA SQL_THREAD"},
		listFollowStatements: func(primary *Server) []string {
			source := fmt.Sprintf(change, loopback, primary.port, primary.serverType.adminUser, adminPassword)
			return []string{"SET GLOBAL read_only = 1", "STOP REPLICA", source, "START REPLICA"}
		},
	}
}

package servers

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

// ReplicaSet is a primary and its asynchronous replicas.
type ReplicaSet struct {
	Hosts []*Host // the first starts as the primary
	Login Login   // an ordinary user who owns an empty database, on every host
}

// Host is one server of a ReplicaSet. Server.Stop and Server.Start shut it down and restart it.
type Host struct {
	*Server
	replication replicationDialect
}

// replicationDialect holds a server's statements for replication.
type replicationDialect struct {
	promote, pauseReplay, resumeReplay []string
	listFollowStatements               func(primary *Server) []string
	// isPausedQuery is empty if pauseReplay returns only once replay has paused.
	isPausedQuery string
}

// DSN logs in to the host at index as s.Login.
func (s *ReplicaSet) DSN(index int) string { return s.Hosts[index].DSNFor(s.Login) }

// DSNVia is DSN through the proxy at addr.
func (s *ReplicaSet) DSNVia(addr string) string {
	login := s.Login
	login.Addr = addr
	return s.Hosts[0].DSNFor(login)
}

// Close ends the servers and removes their files.
func (s *ReplicaSet) Close() {
	for _, h := range s.Hosts {
		_ = h.Thaw() // A stopped process would not handle the signal that ends it.
		h.Close()
	}
}

// NewPostgresReplicaSet is StartPostgresReplicaSet for as long as the test lasts.
func NewPostgresReplicaSet(t testing.TB, replicaCount int) *ReplicaSet {
	t.Helper()
	return StartForTest(t, func() (*ReplicaSet, error) { return StartPostgresReplicaSet(replicaCount) })
}

// StartPostgresReplicaSet starts a primary and replicaCount streaming replicas. The login has
// pg_read_all_stats, and no other privilege.
func StartPostgresReplicaSet(replicaCount int) (_ *ReplicaSet, err error) {
	primary, err := StartPostgres()
	if err != nil {
		return nil, err
	}
	s := &ReplicaSet{Hosts: []*Host{{primary.Server, postgresReplication}}}
	defer s.closeOnError(&err)
	s.Login, err = primary.CreateLogin()
	if err != nil {
		return nil, err
	}
	err = s.Hosts[0].ExecAsAdmin("GRANT pg_read_all_stats TO "+s.Login.User,
		"ALTER SYSTEM SET wal_keep_size = '256MB'", "ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'",
		"SELECT pg_reload_conf()")
	if err != nil {
		return nil, err
	}
	for range replicaCount {
		standby, err := primary.StartStandby()
		if err != nil {
			return nil, err
		}
		s.Hosts = append(s.Hosts, &Host{standby.Server, postgresReplication})
	}
	return s, nil
}

func (s *ReplicaSet) closeOnError(err *error) {
	if *err != nil {
		s.Close()
	}
}

var postgresReplication = replicationDialect{
	promote:       []string{"SELECT pg_promote()"},
	pauseReplay:   []string{"SELECT pg_wal_replay_pause()"},
	resumeReplay:  []string{"SELECT pg_wal_replay_resume()"},
	isPausedQuery: "SELECT pg_get_wal_replay_pause_state() = 'paused'",
	listFollowStatements: func(primary *Server) []string {
		setSource := fmt.Sprintf("ALTER SYSTEM SET primary_conninfo = '%s'", primary.DSN())
		return []string{setSource, "SELECT pg_reload_conf()"}
	},
}

// ExecAsAdmin runs statements in order, each in a session of its own.
func (h *Host) ExecAsAdmin(statements ...string) error {
	for _, statement := range statements {
		if _, err := h.admin.Exec(statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// Promote makes a replica writable. The other replicas keep their source until Follow is called.
func (h *Host) Promote() error { return h.ExecAsAdmin(h.replication.promote...) }

// Follow makes a replica replicate from primary.
func (h *Host) Follow(primary *Host) error {
	return h.ExecAsAdmin(h.replication.listFollowStatements(primary.Server)...)
}

// PauseReplay returns once the replica has stopped applying commits. It keeps receiving them.
func (h *Host) PauseReplay() error {
	err := h.ExecAsAdmin(h.replication.pauseReplay...)
	isPaused := h.replication.isPausedQuery == ""
	for deadline := time.Now().Add(startTimeout); err == nil && !isPaused; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("replay did not pause")
		}
		err = h.admin.QueryRow(h.replication.isPausedQuery).Scan(&isPaused)
	}
	return err
}

// ResumeReplay undoes PauseReplay.
func (h *Host) ResumeReplay() error { return h.ExecAsAdmin(h.replication.resumeReplay...) }

// Crash ends the server without a shutdown, and keeps its data.
func (h *Host) Crash() { h.stopWithSignal(h.serverType.abortSignal) }

// RestartAsPostgresStandby restarts a former PostgreSQL primary as a replica of primary. It must have no
// commit that primary lacks.
func (h *Host) RestartAsPostgresStandby(primary *Host) error {
	h.Crash() // A shutdown would write a checkpoint that primary lacks.
	if err := h.dataDir.writeFile("data/standby.signal", ""); err != nil {
		return err
	}
	if err := h.Start(); err != nil {
		return err
	}
	return h.Follow(primary)
}

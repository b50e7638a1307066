package servers

import (
	"fmt"
	"time"
)

// SetReadOnly makes the whole server reject the writes of ordinary users, in open
// sessions and in new ones, as a demoted primary does. Do not call it on a shared server.
func (s *Server) SetReadOnly() error {
	for _, statement := range s.serverType.setReadOnly {
		if _, err := s.admin.Exec(statement); err != nil {
			return err
		}
	}
	// PostgreSQL reloads its configuration asynchronously.
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		var isReadOnly bool
		if err := s.admin.QueryRow(s.serverType.isReadOnly).Scan(&isReadOnly); err != nil || isReadOnly {
			return err
		}
	}
	return fmt.Errorf("%s is still writable after %v", s.serverType.program, startTimeout)
}

// DemoteSessions makes the open sessions of user read-only and leaves its later
// sessions writable, as a failover behind one address does. It sends nothing on
// those sessions. Do not call it on a shared server.
func (s *Server) DemoteSessions(user string) error {
	// Both servers read a user's settings and global privileges only at login.
	if _, err := s.admin.Exec(fmt.Sprintf(s.serverType.ignoreReadOnly, user)); err != nil {
		return err
	}
	return s.SetReadOnly()
}

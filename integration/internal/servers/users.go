package servers

import (
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"
)

// dialect holds a server's administrative statements. A field with a comment is a
// format, and the comment lists its arguments.
type dialect struct {
	createUser    string // user, password
	grantDatabase string // database, user
	setPassword   string // user, password
	limitSessions string // user, count
	listSessions  string // user
	killSession   string // id
	sessionID     string

	setReadOnly    []string
	isReadOnly     string
	ignoreReadOnly string // user
}

// CreateLogin makes an ordinary user with an empty database of its own.
func (s *Server) CreateLogin() (Login, error) {
	database, err := s.CreateDatabase()
	if err != nil {
		return Login{}, err
	}
	login := Login{User: database + "_owner", Password: "first", Database: database}
	if _, err := s.admin.Exec(fmt.Sprintf(s.serverType.createUser, login.User, login.Password)); err != nil {
		return Login{}, err
	}
	_, err = s.admin.Exec(fmt.Sprintf(s.serverType.grantDatabase, database, login.User))
	return login, err
}

// SetPassword changes a user's password. Open sessions stay.
func (s *Server) SetPassword(user, password string) error {
	_, err := s.admin.Exec(fmt.Sprintf(s.serverType.setPassword, user, password))
	return err
}

// LimitSessions has the server refuse a user more than n sessions.
func (s *Server) LimitSessions(user string, n int) error {
	_, err := s.admin.Exec(fmt.Sprintf(s.serverType.limitSessions, user, n))
	return err
}

// SessionIDQuery returns a query for the ID of the session that runs it.
func (s *Server) SessionIDQuery() string { return s.serverType.sessionID }

// ListSessions returns the IDs of a user's sessions.
func (s *Server) ListSessions(user string) ([]int64, error) {
	rows, err := s.admin.Query(fmt.Sprintf(s.serverType.listSessions, user))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var ids []int64
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// Kill terminates sessions, without waiting for them to exit. A session that has already ended
// is not an error.
func (s *Server) Kill(sessions ...int64) error {
	unknownSession := &mysql.MySQLError{Number: 1094}
	for _, id := range sessions {
		_, err := s.admin.Exec(fmt.Sprintf(s.serverType.killSession, id))
		if err != nil && !errors.Is(err, unknownSession) {
			return err
		}
	}
	return nil
}

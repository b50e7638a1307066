package poolcluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/topology"
)

// ErrNoPrimary matches, through [errors.Is], the error of a call that needed the primary and found none. The
// call was not sent, and the text gives each member's state. If its context ended the wait, the error also
// matches the context's error.
var ErrNoPrimary = errors.New("poolcluster: no primary")

type noPrimaryError struct {
	message string
	causes  []error
}

func (e *noPrimaryError) Error() string   { return e.message }
func (e *noPrimaryError) Unwrap() []error { return e.causes }

// newNoPrimaryError describes s. ctxErr is nil unless the caller's context has ended.
func (c *cluster) newNoPrimaryError(s *snapshot, ctxErr error) error {
	causes, parts := []error{ErrNoPrimary}, []string{ErrNoPrimary.Error()}
	if s.HasConflict {
		parts[0] += ", because several members are writable; stop all but one, " +
			"or make them read-only (read_only on MySQL)"
	}
	for i, m := range s.Members {
		state := "it is a replica"
		if m.PollErr != nil {
			state = m.PollErr.Error()
			causes = append(causes, session.DropBadConn(m.PollErr))
		} else if m.Err != nil {
			state = m.Err.Error()
		}
		parts = append(parts, fmt.Sprintf("%s: %s", c.hosts[i].name, state))
	}
	if ctxErr != nil {
		parts = append(parts, ctxErr.Error())
	}
	causes = slices.DeleteFunc(append(causes, ctxErr), func(err error) bool { return err == nil })
	return &noPrimaryError{strings.Join(parts, "; "), causes}
}

// needsOperator reports whether waiting for a primary is pointless, because the configuration is wrong.
func (s *snapshot) needsOperator() bool {
	acceptsLogin := func(m topology.Member) bool { return m.PollErr == nil || m.Failure != topology.LoginRefused }
	return s.HasConflict || !slices.ContainsFunc(s.Members, acceptsLogin)
}

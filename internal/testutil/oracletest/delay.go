package oracletest

import (
	"slices"
	"strings"
	"sync"
)

// Delay blocks the reply to one statement, after that statement has executed.
type Delay struct {
	// Started is closed once the reply is blocked.
	Started chan struct{}
	// Release sends the reply. Later calls do nothing.
	Release func()

	fragment    string
	released    chan struct{}
	defersBreak bool
}

// Delay blocks the reply to the next statement that contains fragment. A break
// during the delay fails the statement with ORA-01013.
func (s *Server) Delay(fragment string) *Delay { return s.addDelay(fragment, false) }

// DelayUntilBreak is like Delay, but a break releases the reply, as if both had been
// sent at the same time. The break then cancels the session's next call.
func (s *Server) DelayUntilBreak(fragment string) *Delay { return s.addDelay(fragment, true) }

// DelayLogon is DelayUntilBreak for the last step of the next logon, after its
// password has been accepted.
func (s *Server) DelayLogon() *Delay { return s.DelayUntilBreak(clockQuery) }

func (s *Server) addDelay(fragment string, defersBreak bool) *Delay {
	d := &Delay{
		Started: make(chan struct{}), fragment: fragment, released: make(chan struct{}), defersBreak: defersBreak,
	}
	d.Release = sync.OnceFunc(func() { close(d.released) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delays = append(s.delays, d)
	return d
}

func (s *Server) takeDelay(query string) *Delay {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.delays, func(d *Delay) bool { return strings.Contains(query, d.fragment) })
	if i < 0 {
		return nil
	}
	d := s.delays[i]
	s.delays = slices.Delete(s.delays, i, i+1)
	return d
}

// waitForDelay blocks while a Delay applies to query. It returns reply, or ORA-01013
// if a break cancels the call.
func (s *Session) waitForDelay(query string, reply message) message {
	d := s.server.takeDelay(query)
	if d == nil {
		return reply
	}
	close(d.Started)
	select {
	case <-s.breaks:
		if !d.defersBreak {
			return s.cancelCall()
		}
		trySignal(s.breaks)
	case <-d.released:
	case <-s.disconnected:
	case <-s.server.stopped:
	}
	return reply
}

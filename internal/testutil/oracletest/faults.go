package oracletest

// Fault replaces the reply to every call of a session. The client observes it only
// at its next call.
type Fault func(*Session) message

// FailWith replies with an ORA code, and leaves the socket open.
func FailWith(code int) Fault {
	return func(*Session) message { return buildStatusReply(code) }
}

// Reset replies with a TCP reset, like a firewall that has dropped the connection.
func Reset() Fault {
	return func(s *Session) message {
		_ = s.socket.SetLinger(0) // It fails only if the socket is closed already.
		s.socket.Close()
		return nil
	}
}

// Silence sends no reply, even to a break.
func Silence() Fault {
	return func(*Session) message { return nil }
}

// Inject sets the session's fault. A nil fault clears it.
func (s *Session) Inject(fault Fault) {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.fault = fault
}

// Inject sets the fault of every open session. Later sessions are not affected.
func (s *Server) Inject(fault Fault) {
	for _, session := range s.Sessions() {
		session.Inject(fault)
	}
}

func (s *Session) getFault() Fault {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	return s.fault
}

// FailPings makes every ping fail with an ORA code, while other calls succeed.
func (s *Server) FailPings(code int32) { s.pingCode.Store(code) }

// SetPassword changes the account's password. Open sessions stay open, and a logon
// with any other password gets ORA-01017.
func (s *Server) SetPassword(password string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.password = password
}

// Refuse makes the listener reject new connections with an ORA code, such as
// 12516 for the session limit. With code 0 it accepts them again.
func (s *Server) Refuse(code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusalCode = code
}

// FailOnceWith is FailWith for the next call only.
func FailOnceWith(code int) Fault {
	return func(s *Session) message {
		s.Inject(nil)
		return buildStatusReply(code)
	}
}

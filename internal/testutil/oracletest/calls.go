package oracletest

// The first byte of a call is one of these message types. The last two are followed
// by a function code and a sequence number.
const (
	protocolMessage  = 1
	dataTypesMessage = 2
	functionMessage  = 3
	piggybackMessage = 0x11
)

const (
	reexecuteFunction    = 0x04
	logoffFunction       = 0x09
	commitFunction       = 0x0E
	rollbackFunction     = 0x0F
	versionFunction      = 0x3B
	requeryFunction      = 0x4E
	executeFunction      = 0x5E
	closeCursorFunction  = 0x69
	authenticateFunction = 0x73
	challengeFunction    = 0x76
	pingFunction         = 0x93
)

// handleCall returns the reply to call, or nil to send no reply.
func (s *Session) handleCall(call []byte) message {
	if fault := s.getFault(); fault != nil {
		s.server.updateCounts(func(c *Counts) { c.Faulted++ })
		return fault(s)
	}
	select {
	case <-s.breaks: // A break that arrived after its own call ended cancels this one.
		return s.cancelCall()
	default:
	}
	r := &request{rest: call}
	reply := s.dispatch(r)
	if reply == nil || r.isTruncated {
		s.server.tb.Errorf("oracletest: cannot parse call % x", call)
		s.socket.Close()
		return nil
	}
	return reply
}

func (s *Session) dispatch(r *request) message {
	switch r.readByte() {
	case protocolMessage:
		return buildProtocolReply()
	case dataTypesMessage:
		return buildDataTypesReply()
	case functionMessage, piggybackMessage:
		function := r.readByte()
		r.skip(1)
		return s.callFunction(function, r)
	}
	return nil
}

func (s *Session) callFunction(function byte, r *request) message {
	switch function {
	case challengeFunction:
		return buildChallengeReply()
	case authenticateFunction:
		return s.authenticate(r)
	case versionFunction:
		return buildVersionReply()
	case executeFunction:
		return s.execute(r)
	case reexecuteFunction, requeryFunction:
		return s.reexecute(r)
	case closeCursorFunction:
		s.closeCursor(r)
	case pingFunction:
		s.server.updateCounts(func(c *Counts) { c.Pings++ })
		return buildStatusReply(int(s.server.pingCode.Load()))
	case commitFunction:
		s.server.updateCounts(func(c *Counts) { c.Commits++ })
	case rollbackFunction:
		s.server.updateCounts(func(c *Counts) { c.Rollbacks++ })
	case logoffFunction:
		s.markEnded()
	default:
		return nil
	}
	return buildSuccessReply()
}

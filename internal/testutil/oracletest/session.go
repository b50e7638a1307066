package oracletest

import "net"

// Session is the server's side of one connection.
type Session struct {
	server *Server
	socket *net.TCPConn

	// receivePackets sends on these, so that a break can interrupt a call.
	calls        chan []byte
	breaks       chan struct{}
	resets       chan struct{}
	disconnected chan struct{} // closed when reading from socket has ended

	// Only the serve goroutine uses these.
	cursors    map[int]*cursor
	lastCursor int

	// server.mu guards these. id is set once, at logon.
	id    int
	ended bool
	fault Fault
}

func newSession(server *Server, socket *net.TCPConn) *Session {
	return &Session{
		server:       server,
		socket:       socket,
		calls:        make(chan []byte),
		breaks:       make(chan struct{}, 1),
		resets:       make(chan struct{}, 1),
		disconnected: make(chan struct{}),
		cursors:      make(map[int]*cursor),
	}
}

// ID returns the session number, counted from 1 in logon order.
func (s *Session) ID() int { return s.id }

func (s *Session) serve() {
	s.server.goroutines.Go(s.closeSocketWhenDone)
	s.server.goroutines.Go(s.receivePackets)
	for call := range s.calls {
		if reply := s.handleCall(call); reply != nil {
			writeData(s.socket, reply)
		}
	}
	s.markEnded()
}

func (s *Session) closeSocketWhenDone() {
	select {
	case <-s.server.stopped:
	case <-s.disconnected:
	}
	s.socket.Close()
}

func (s *Session) markEnded() {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.ended = true
}

// receivePackets sends each packet from the client to calls, breaks or resets.
func (s *Session) receivePackets() {
	defer close(s.calls)
	defer close(s.disconnected)
	if !s.handshake() {
		return
	}
	for {
		p, err := readPacket(s.socket)
		switch {
		case err != nil:
			return
		case p.kind == markerPacket && p.body[len(p.body)-1] == resetMarker:
			trySignal(s.resets)
		case p.kind == markerPacket:
			trySignal(s.breaks)
			s.server.updateCounts(func(c *Counts) { c.Breaks++ })
		case len(p.body) == dataFlagsSize: // an empty data packet is the client's end-of-file
			return
		default:
			select {
			case s.calls <- p.body[dataFlagsSize:]:
			case <-s.server.stopped:
				return
			}
		}
	}
}

func (s *Session) handshake() bool {
	if readConnect(s.socket) != nil {
		return false
	}
	s.server.mu.Lock()
	s.server.counts.Connects++
	refusalCode := s.server.refusalCode
	s.server.mu.Unlock()
	if refusalCode != 0 {
		writeRefusal(s.socket, refusalCode)
		return false
	}
	writeAccept(s.socket)
	return true
}

// cancelCall exchanges the markers that follow a break, and returns ORA-01013.
func (s *Session) cancelCall() message {
	writeMarker(s.socket, breakMarker)
	select {
	case <-s.resets:
	case <-s.disconnected:
	case <-s.server.stopped:
	}
	writeMarker(s.socket, resetMarker)
	return buildStatusReply(codeCancelled)
}

func trySignal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

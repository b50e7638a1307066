// Package oracletest is a fake Oracle server on loopback for the real go-ora
// client. It tests how the client handles a reply or a fault. It cannot show
// what Oracle itself would reply.
//
// It implements an old version of the protocol (TNS 314, TTC 2), and has no SQL
// engine: [Server.Handle] defines the result of a statement. It supports no LOBs,
// ref cursors, array binds or encryption, and no request longer than one packet.
package oracletest

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// The only account. The password can be changed with [Server.SetPassword].
const (
	User     = "scott"
	Password = "tiger"
)

// Server is a listener and the database behind it. It is safe for concurrent use.
type Server struct {
	tb         testing.TB
	listener   net.Listener
	stopped    chan struct{}
	goroutines sync.WaitGroup
	pingCode   atomic.Int32 // the ORA code of every ping, or 0 for success

	mu          sync.Mutex
	password    string
	refusalCode int // the listener's error code, or 0 to accept
	routes      []route
	delays      []*Delay
	sessions    []*Session // every session that has logged on, in order
	counts      Counts
	statements  []Statement
}

// Start starts a server that stops when the test ends. A request that it cannot
// parse fails the test.
func Start(tb testing.TB) *Server {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatalf("oracletest: %v", err)
	}
	s := &Server{tb: tb, listener: listener, stopped: make(chan struct{}), password: Password}
	s.goroutines.Go(s.acceptConns)
	tb.Cleanup(s.Stop)
	return s
}

// URL returns a go-ora DSN with the initial password.
func (s *Server) URL() string { return s.URLWithPassword(Password) }

// URLWithPassword returns a go-ora DSN with the given password.
func (s *Server) URLWithPassword(password string) string {
	dsn := url.URL{
		Scheme: "oracle", User: url.UserPassword(User, password), Host: s.listener.Addr().String(), Path: "/fake",
	}
	return dsn.String()
}

// Stop closes the listener and every socket, which unblocks clients that are
// waiting for a reply. Later calls do nothing.
func (s *Server) Stop() {
	if s.listener.Close() == nil {
		close(s.stopped)
	}
	s.goroutines.Wait()
}

func (s *Server) acceptConns() {
	for {
		socket, err := s.listener.Accept()
		if err != nil {
			return
		}
		s.goroutines.Go(newSession(s, socket.(*net.TCPConn)).serve)
	}
}

package soak

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// socketCounter counts the sockets that a driver has not closed. The server's session list
// would miss a leak, because the server closes idle sessions.
type socketCounter struct{ open atomic.Int64 }

func (s *socketCounter) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s.open.Add(1)
	return &countedSocket{conn.(*net.TCPConn), sync.OnceFunc(func() { s.open.Add(-1) })}, nil
}

// Dial and DialTimeout complete lib/pq's Dialer, though it calls only DialContext.
func (s *socketCounter) Dial(network, addr string) (net.Conn, error) {
	return s.DialContext(context.Background(), network, addr)
}

func (s *socketCounter) DialTimeout(network, addr string, _ time.Duration) (net.Conn, error) {
	return s.Dial(network, addr)
}

type countedSocket struct {
	*net.TCPConn   // not net.Conn, since go-sql-driver probes the descriptor
	decrementCount func()
}

func (c *countedSocket) Close() error {
	c.decrementCount()
	return c.TCPConn.Close()
}

package servers

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link relays loopback connections to a server, adds latency, and counts round trips.
type Link struct {
	listener   net.Listener
	upstream   string
	roundTrip  time.Duration
	roundTrips atomic.Int64
	cancel     context.CancelFunc
	relays     sync.WaitGroup
}

// StartLink starts a link to the server at upstream. It delays the server's data by roundTrip, which may be 0.
func StartLink(upstream string, roundTrip time.Duration) (*Link, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Link{listener: listener, upstream: upstream, roundTrip: roundTrip, cancel: cancel}
	l.relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.relays.Go(func() { l.relay(ctx, client) })
		}
	})
	return l, nil
}

// Addr returns the link's host:port.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// RoundTrips returns how many times, over all connections, data from the server has followed
// data from the client.
func (l *Link) RoundTrips() int64 { return l.roundTrips.Load() }

// Close closes the link and its connections.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.cancel()
	l.relays.Wait()
}

// relay serves one client until either end or the link closes.
func (l *Link) relay(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", l.upstream)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	var hasRequest atomic.Bool
	l.relays.Go(func() {
		defer cancel()
		forEachRead(client, func(request []byte) {
			hasRequest.Store(true)
			_, _ = server.Write(request) // the reading goroutine detects a closed connection
		})
	})

	const repliesInFlight = 256
	replies := make(chan reply, repliesInFlight)
	l.relays.Go(func() {
		defer close(replies)
		forEachRead(server, func(data []byte) {
			if hasRequest.Swap(false) {
				l.roundTrips.Add(1)
			}
			select {
			case replies <- reply{bytes.Clone(data), time.Now().Add(l.roundTrip)}:
			case <-ctx.Done():
			}
		})
	})
	deliverReplies(replies, client)
}

// reply is data from the server that has not been delivered yet.
type reply struct {
	data      []byte
	deliverAt time.Time
}

func deliverReplies(replies <-chan reply, client io.Writer) {
	timer, err := newPreciseTimer()
	if err != nil {
		return
	}
	defer timer.close()
	for reply := range replies {
		if err := timer.sleep(time.Until(reply.deliverAt)); err != nil {
			return
		}
		if _, err := client.Write(reply.data); err != nil {
			return
		}
	}
}

func forEachRead(from io.Reader, handle func([]byte)) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			handle(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

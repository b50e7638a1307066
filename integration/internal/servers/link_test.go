package servers

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dialEcho connects, over a new link, to a server that echoes each two-byte message.
func dialEcho(t testing.TB, roundTrip time.Duration) (*Link, net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		for message := make([]byte, 2); err == nil; {
			if _, err = io.ReadFull(conn, message); err == nil {
				_, err = conn.Write(message)
			}
		}
	}()
	link := NewLink(t, listener.Addr().String(), roundTrip)
	conn, err := net.Dial("tcp", link.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return link, conn
}

func exchangeMessage(t testing.TB, conn net.Conn) {
	t.Helper()
	for _, part := range []string{"h", "i"} {
		_, err := io.WriteString(conn, part)
		require.NoError(t, err)
	}
	response := make([]byte, 2)
	_, err := io.ReadFull(conn, response)
	require.NoError(t, err)
	require.Equal(t, "hi", string(response))
}

func TestLinkDelaysAndCountsRoundTrips(t *testing.T) {
	const roundTrip, tripCount = 10 * time.Millisecond, 5
	link, conn := dialEcho(t, roundTrip)
	start := time.Now()
	for range tripCount {
		exchangeMessage(t, conn)
	}
	assert.GreaterOrEqual(t, time.Since(start), tripCount*roundTrip)
	assert.EqualValues(t, tripCount, link.RoundTrips())

	link.Close()
	_, err := conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

// BenchmarkLink measures the accuracy of the delay.
func BenchmarkLink(b *testing.B) {
	for _, roundTrip := range []time.Duration{0, 300 * time.Microsecond, time.Millisecond} {
		b.Run(roundTrip.String(), func(b *testing.B) {
			_, conn := dialEcho(b, roundTrip)
			for b.Loop() {
				exchangeMessage(b, conn)
			}
		})
	}
}

package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// findFreePort picks below the kernel's ephemeral range, where no outgoing
// connection can take the port of a server that is stopped for a while.
func findFreePort() (string, error) {
	const lowest, count, attempts = 12000, 20000, 20
	var err error
	for range attempts {
		port := strconv.Itoa(lowest + rand.IntN(count))
		var listener net.Listener
		if listener, err = net.Listen("tcp", net.JoinHostPort(loopback, port)); err == nil {
			return port, listener.Close()
		}
	}
	return "", fmt.Errorf("no free port: %w", err)
}

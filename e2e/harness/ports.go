package harness

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports are chosen below the system's ephemeral range, so that no other socket gets one by chance while its program
// starts, or is down for a test.
const minPort, maxPort = 12000, 32000

var returnedPorts sync.Map // port to true

// FindFreePorts returns n loopback ports that nothing listens on, and that it has not returned before.
func FindFreePorts(n int) (ports []string, err error) {
	for range maxPort - minPort {
		if len(ports) == n {
			return ports, nil
		}
		port := strconv.Itoa(minPort + rand.N(maxPort-minPort))
		if _, returned := returnedPorts.LoadOrStore(port, true); returned {
			continue
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && listener.Close() == nil {
			ports = append(ports, port)
		}
	}
	return nil, errors.New("no free port on loopback")
}

// FindFreeAddr returns a loopback address with a port from [FindFreePorts].
func FindFreeAddr() (string, error) {
	ports, err := FindFreePorts(1)
	if err != nil {
		return "", err
	}
	return "127.0.0.1:" + ports[0], nil
}

// IsListening reports whether addr accepts connections.
func IsListening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}

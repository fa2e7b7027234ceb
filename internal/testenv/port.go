package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// These lie below the ports that the kernel gives to outgoing connections and to listeners on port 0.
const firstPort, lastPort = 20000, 32000

// FreePort returns a loopback port that is free for TCP and UDP. No other call, in this process or
// another, returns it before the test ends, so a server can also be restarted on it.
func FreePort(t testing.TB) int {
	t.Helper()
	var err error
	for range 1000 {
		// Only even ports are handed out. A listener on the next odd one is the reservation.
		port := firstPort + 2*rand.IntN((lastPort-firstPort)/2)
		var reservation net.Listener
		if reservation, err = net.Listen("tcp", loopback(port+1)); err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if err = checkFree(port); err == nil {
			return port
		}
	}
	t.Fatalf("no free port: %v", err)
	return 0
}

func checkFree(port int) error {
	tcp, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", loopback(port))
	if err != nil {
		return err
	}
	return udp.Close()
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

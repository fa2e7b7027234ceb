package e2e_test

import (
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// balancer passes each TCP connection to the next server that is in service.
type balancer struct {
	mu      sync.Mutex
	servers []string
	turn    int
}

func startBalancer(t testing.TB, address string) *balancer {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	b := &balancer{}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go b.pass(conn)
		}
	}()
	return b
}

func (b *balancer) add(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.servers = append(b.servers, server)
}

// remove leaves the server's open connections alone.
func (b *balancer) remove(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.servers = slices.DeleteFunc(b.servers, func(s string) bool { return s == server })
}

// next returns "" if no server is in service.
func (b *balancer) next() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.servers) == 0 {
		return ""
	}
	b.turn++
	return b.servers[b.turn%len(b.servers)]
}

// pass returns when either end closes. The ends report their own errors.
func (b *balancer) pass(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", b.next())
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

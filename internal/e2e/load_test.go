package e2e_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
)

func tlsConfig(t testing.TB, config *rest.Config) *tls.Config {
	tlsConfig, err := rest.TLSConfigFor(config)
	require.NoError(t, err)
	return tlsConfig
}

// plainClient makes a new connection for each request. So every request has a handshake of its own,
// and net/http, which repeats requests only on a reused connection, never retries.
func plainClient(t testing.TB, config *rest.Config) *http.Client {
	transport, err := rest.HTTPWrappersForConfig(config, &http.Transport{TLSClientConfig: tlsConfig(t, config), DisableKeepAlives: true})
	require.NoError(t, err)
	return &http.Client{Transport: transport, Timeout: requestTimeout}
}

func send(ctx context.Context, client *http.Client, method, url, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %.300s", response.Status, reply)
	}
	return err
}

// loadClient is one credential, as it was handed out in one phase.
type loadClient struct {
	kind, phase string
	http        *http.Client
}

// load sends requests in rounds until it is stopped. In a round, every client goes to every API
// server that is in service, creates a Secret, and reads the latest one of the other server.
type load struct {
	servers []apiServer
	rounds  atomic.Int64
	hurry   atomic.Bool
	stop    func()

	mu       sync.Mutex // held during a request, so whoever holds it has drained all servers
	clients  []*loadClient
	drained  map[int]bool
	latest   map[int]string
	created  []string
	requests int
	failures map[string]int
}

func startLoad(t testing.TB, servers []apiServer) *load {
	l := &load{servers: servers, drained: map[int]bool{}, latest: map[int]string{}, failures: map[string]int{}}
	var stopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopping.Load() {
			l.round()
		}
	})
	l.stop = func() {
		stopping.Store(true)
		running.Wait()
	}
	t.Cleanup(l.stop)
	return l
}

func (l *load) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *load) round() {
	var clients []*loadClient
	l.locked(func() { clients = slices.Clone(l.clients) })
	for _, client := range clients {
		for server := range l.servers {
			l.locked(func() { l.visit(client, server) })
			if !l.hurry.Load() {
				time.Sleep(30 * time.Millisecond) // leaves the cores to a server that is starting
			}
		}
	}
	l.rounds.Add(1)
	time.Sleep(time.Millisecond)
}

func (l *load) visit(client *loadClient, server int) {
	if l.drained[server] || !slices.Contains(l.clients, client) {
		return
	}
	request := func(method, path, body string) bool {
		l.requests++
		err := send(context.Background(), client.http, method, "https://"+l.servers[server].address+"/api/v1/namespaces/default/secrets"+path, body)
		if err != nil {
			l.failures[fmt.Sprintf("%s of phase %s at server %d: %v", client.kind, client.phase, server, err)]++
		}
		return err == nil
	}
	name := "load-" + strings.ToLower(rand.Text())
	if request(http.MethodPost, "", fmt.Sprintf(`{"metadata":{"name":%q},"stringData":{"value":%[1]q}}`, name)) {
		l.latest[server], l.created = name, append(l.created, name)
	}
	if other := l.latest[(server+1)%len(l.servers)]; other != "" {
		request(http.MethodGet, "/"+other, "")
	}
}

func (l *load) add(t testing.TB, phase string, configs map[string]*rest.Config) {
	for _, kind := range slices.Sorted(maps.Keys(configs)) {
		client := &loadClient{kind, phase, plainClient(t, configs[kind])}
		l.locked(func() { l.clients = append(l.clients, client) })
	}
}

// keepOnly retires the clients of all other phases.
func (l *load) keepOnly(phase string) {
	l.locked(func() {
		l.clients = slices.DeleteFunc(l.clients, func(c *loadClient) bool { return c.phase != phase })
	})
}

// without takes a server out of service for a while, as a load balancer would.
func (l *load) without(server int, f func()) {
	l.locked(func() { l.drained[server] = true })
	f()
	l.locked(func() { l.drained[server] = false })
}

// soak returns after some whole rounds, so that every client has met every server as it is now.
func (l *load) soak(t testing.TB, rounds int) {
	t.Helper()
	l.hurry.Store(true)
	defer l.hurry.Store(false)
	end := l.rounds.Load() + 1 + int64(rounds)
	testenv.Await(t, nil, func() error {
		if left := end - l.rounds.Load(); left > 0 {
			return fmt.Errorf("%d rounds are left", left)
		}
		return nil
	})
}

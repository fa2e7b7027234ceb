package vpnshoot_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

// connected is what OpenVPN logs once it has verified its peer and agreed on keys.
const connected = "Peer Connection Initiated"

// mountVolumes does the kubelet's work for the first container, and returns its root directory.
func mountVolumes(t *testing.T, m *vpnshoot.Manifests) string {
	t.Helper()
	root, pod := t.TempDir(), podOf(m).Spec
	data := map[string]map[string][]byte{}
	for _, secret := range secretsOf(m) {
		data[secret.Name] = secret.Data
	}
	for _, mount := range pod.Containers[0].VolumeMounts {
		write := func(name string, content []byte, mode int32) {
			require.NotEmpty(t, content, name)
			writeFile(t, filepath.Join(root, mount.MountPath, name), content, os.FileMode(mode))
		}
		switch volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]; {
		case volume.Secret != nil:
			for key, content := range data[volume.Secret.SecretName] {
				write(key, content, *volume.Secret.DefaultMode)
			}
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				for _, item := range source.Secret.Items {
					mode := volume.Projected.DefaultMode
					if item.Mode != nil {
						mode = item.Mode
					}
					write(item.Path, data[source.Secret.Name][item.Key], *mode)
				}
			}
		}
	}
	return root
}

// fileOptions names the files at the paths that the images have built in.
func fileOptions(root, leafDir string, server bool) []string {
	in := func(path string) string { return filepath.Join(root, "srv/secrets", path) }
	options := []string{
		"--ca", in(leafDir + "/ca.crt"), "--cert", in(leafDir + "/tls.crt"), "--key", in(leafDir + "/tls.key"),
		"--auth", "SHA256", "--data-ciphers", "AES-256-GCM", "--verb", "3", "--tls-auth", in("tlsauth/vpn.tlsauth"),
	}
	if server {
		return append(options, "0", "--tls-server", "--remote-cert-tls", "client", "--dh", in("dh/dh2048.pem"), "--proto", "tcp4-server")
	}
	return append(options, "1", "--tls-client", "--remote-cert-tls", "server", "--proto", "tcp4-client", "--nobind", "--connect-retry", "1", "1")
}

// controlPlaneEnd returns the options of the end that is not rendered.
func controlPlaneEnd(t *testing.T, c vpnshoot.Credentials, server bool) []string {
	t.Helper()
	root := t.TempDir()
	for path, data := range map[string][]byte{
		"seed/ca.crt": c.CABundle, "seed/tls.crt": c.Leaves[0].Cert, "seed/tls.key": c.Leaves[0].Key,
		"tlsauth/vpn.tlsauth": c.TLSAuth, "dh/dh2048.pem": defaultDH(t),
	} {
		writeFile(t, filepath.Join(root, "srv/secrets", path), data, 0o400)
	}
	return fileOptions(root, "seed", server)
}

// ends returns the options of the server and of the client. leafDir is where the image looks for its certificate.
func ends(t *testing.T, contract vpnshoot.Contract, m *vpnshoot.Manifests, leafDir string, seed vpnshoot.Credentials) (server, client []string) {
	t.Helper()
	if contract == vpnshoot.Legacy {
		return fileOptions(mountVolumes(t, m), leafDir, true), controlPlaneEnd(t, seed, false)
	}
	return controlPlaneEnd(t, seed, true), fileOptions(mountVolumes(t, m), leafDir, false)
}

func leafDirOf(contract vpnshoot.Contract) string {
	if contract == vpnshoot.VPN2 {
		return "vpn-client"
	}
	return "vpn-shoot"
}

// seedCredentials returns those of the other end, under ca.
func seedCredentials(ca *pkitest.CA, contract vpnshoot.Contract, ours vpnshoot.Credentials) vpnshoot.Credentials {
	leaf := ca.Leaf(serverRequest("vpn-seed-server"))
	if contract == vpnshoot.Legacy {
		leaf = ca.Client("vpn-seed")
	}
	return vpnshoot.Credentials{CABundle: ours.CABundle, TLSAuth: ours.TLSAuth, Leaves: []vpnshoot.KeyPair{pairOf(leaf)}}
}

// awaitLog returns the first of words that is found in the log.
func awaitLog(t *testing.T, p *testenv.Process, words ...string) (found string) {
	t.Helper()
	testenv.Await(t, p, func() error {
		for _, found = range words {
			if strings.Contains(p.Log(), found) {
				return nil
			}
		}
		return fmt.Errorf("the log has none of %q", words)
	})
	return found
}

// startProxy plays the control plane's proxy: it connects a request with the right header to the server.
func startProxy(t *testing.T, name, value, server string) (address string) {
	t.Helper()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !assert.Equal(t, value, r.Header.Get(name)) {
			return
		}
		upstream, err := new(net.Dialer).DialContext(r.Context(), "tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		client, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.0 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(upstream, buffered)
			_ = upstream.Close()
		}()
		_, _ = io.Copy(client, upstream)
	}))
	t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}

// dial starts both ends on loopback, with no tunnel device. A rendered client goes through a proxy,
// as its variables tell it to. A handshake idles for a second or two, so tests dial before their
// parallel subtests, of which only a few run at once.
func dial(t *testing.T, v vpnshoot.Values, leafDir string, ours, seed vpnshoot.Credentials) (server, client *testenv.Process) {
	t.Helper()
	openvpn, serverPort := testenv.Program(t, "openvpn"), strconv.Itoa(testenv.FreePort(t))
	route := []string{"--remote", "127.0.0.1", serverPort}
	if v.Contract != vpnshoot.Legacy {
		name, value := "Reversed-VPN", v.Proxy.Header
		if v.Contract == vpnshoot.VPN2 {
			name = "X-Gardener-Destination"
		}
		if v.HighAvailability != nil {
			value = "outbound|1194||vpn-seed-server-0.shoot--demo.svc.cluster.local"
		}
		v.Proxy.Endpoint = startProxy(t, name, value, "127.0.0.1:"+serverPort)
	}
	m := renderWith(t, v, ours)
	if env := envOf(podOf(m).Spec.Containers[0]); v.Contract != vpnshoot.Legacy {
		name, found := env["REVERSED_VPN_HEADER_KEY"]
		if !found {
			name = "Reversed-VPN"
		}
		route = append(route, "--http-proxy", env["ENDPOINT"], env["OPENVPN_PORT"], "--http-proxy-option", "CUSTOM-HEADER", name, env["REVERSED_VPN_HEADER"])
	}
	serverOptions, clientOptions := ends(t, v.Contract, m, leafDir, seed)
	server = testenv.Start(t, openvpn, append(serverOptions, "--dev", "null", "--local", "127.0.0.1", "--lport", serverPort)...)
	awaitLog(t, server, "Listening for incoming TCP connection")
	return server, testenv.Start(t, openvpn, slices.Concat(clientOptions, route, []string{"--dev", "null"})...)
}

func requireHandshake(t *testing.T, server, client *testenv.Process) {
	t.Helper()
	for _, end := range []*testenv.Process{server, client} {
		require.Equal(t, connected, awaitLog(t, end, connected, "VERIFY ERROR", "TLS Error"))
		assert.NotContains(t, end.Log(), "is group or others accessible")
	}
}

func TestOpenVPNHandshake(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		values        vpnshoot.Values
		leafDir, leaf string
	}{
		"legacy server":   {valuesFor(vpnshoot.Legacy), "vpn-shoot", "vpn-shoot-server"},
		"reversed client": {valuesFor(vpnshoot.Reversed), "vpn-shoot", "vpn-shoot-client"},
		"vpn2 client":     {valuesFor(vpnshoot.VPN2), "vpn-client", "vpn-shoot-client"},
		"vpn2 client 0":   {valuesFor(vpnshoot.VPN2, withHA), "vpn-client-0", "vpn-shoot-client-0"},
		"vpn2 client 1":   {valuesFor(vpnshoot.VPN2, withHA), "vpn-client-1", "vpn-shoot-client-1"},
	} {
		root := pkitest.NewCA(t)
		ours := credentialsFor(root.Intermediate(), test.values)
		ours.CABundle = root.CertPEM()
		server, client := dial(t, test.values, test.leafDir, ours, seedCredentials(root, test.values.Contract, ours))
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireHandshake(t, server, client)
			assert.Contains(t, server.Log()+client.Log(), "["+test.leaf+"] "+connected)
		})
	}
}

func TestOpenVPNRefusesAForeignClient(t *testing.T) {
	t.Parallel()
	for _, contract := range []vpnshoot.Contract{vpnshoot.Legacy, vpnshoot.VPN2} {
		v, ca := valuesFor(contract), pkitest.NewCA(t)
		for refusal, clientCA := range map[string]*pkitest.CA{"VERIFY ERROR": pkitest.NewCA(t), "HMAC authentication failed": ca} {
			ours := credentialsFor(clientCA, v)
			seed := seedCredentials(ca, contract, ours)
			servers, clients := &seed, &ours
			if contract == vpnshoot.Legacy {
				ours = credentialsFor(ca, v)
				seed = seedCredentials(clientCA, contract, ours)
				servers, clients = &ours, &seed
			}
			// The client trusts the server, so the refusal is the server's.
			servers.CABundle, clients.CABundle = ca.CertPEM(), ca.CertPEM()
			if clientCA == ca {
				clients.TLSAuth = pki.NewTLSAuthKey()
			} else {
				clients.CABundle = slices.Concat(ca.CertPEM(), clientCA.CertPEM())
			}
			server, _ := dial(t, v, leafDirOf(contract), ours, seed)
			t.Run(string(contract)+"/"+refusal, func(t *testing.T) {
				t.Parallel()
				assert.Equal(t, refusal, awaitLog(t, server, connected, refusal))
			})
		}
	}
}

// networkNamespace returns the ID of a process in a new namespace, which lasts until the test ends.
func networkNamespace(t *testing.T) string {
	t.Helper()
	cmd := exec.CommandContext(afterTest(t), testenv.Program(t, "unshare"), "--net", "sh", "-c", "echo entered; exec sleep 3600")
	awaitLog(t, testenv.StartCommand(t, cmd), "entered")
	return strconv.Itoa(cmd.Process.Pid)
}

func TestPingCrossesTheTunnel(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/dev/net/tun"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root and /dev/net/tun")
	}
	if err := exec.CommandContext(t.Context(), testenv.Program(t, "unshare"), "--net", "true").Run(); err != nil {
		t.Skip("needs the right to make network namespaces")
	}
	nsenter, openvpn, ip, ping := testenv.Program(t, "nsenter"), testenv.Program(t, "openvpn"), testenv.Program(t, "ip"), testenv.Program(t, "ping")
	in := func(namespace, program, args string, more ...string) []string {
		return slices.Concat([]string{"--net", "--target", namespace, program}, strings.Fields(args), more)
	}
	for _, contract := range contracts() {
		t.Run(string(contract), func(t *testing.T) {
			t.Parallel()
			a, b := networkNamespace(t), networkNamespace(t)
			run(t, "nsenter", in(a, ip, "link add wire type veth peer name wire netns "+b)...)
			for namespace, address := range map[string]string{a: "192.0.2.1/24", b: "192.0.2.2/24"} {
				run(t, "nsenter", in(namespace, ip, "address add "+address+" dev wire")...)
				run(t, "nsenter", in(namespace, ip, "link set wire up")...)
			}
			pingFrom := func(namespace, target string) error {
				return exec.CommandContext(t.Context(), nsenter, in(namespace, ping, "-c 1 -W 1 "+target)...).Run()
			}
			require.Error(t, pingFrom(a, "192.168.123.2"), "there must be no other way")

			ca, v := pkitest.NewCA(t), valuesFor(contract)
			ours := credentialsFor(ca, v)
			serverOptions, clientOptions := ends(t, contract, renderWith(t, v, ours), leafDirOf(contract), seedCredentials(ca, contract, ours))
			server := testenv.Start(t, nsenter, in(a, openvpn, "--dev tun --ifconfig 192.168.123.1 192.168.123.2 --local 192.0.2.1", serverOptions...)...)
			awaitLog(t, server, "Listening for incoming TCP connection")
			client := testenv.Start(t, nsenter, in(b, openvpn, "--dev tun --ifconfig 192.168.123.2 192.168.123.1 --remote 192.0.2.1", clientOptions...)...)
			requireHandshake(t, server, client)
			testenv.Await(t, server, func() error { return pingFrom(a, "192.168.123.2") })
			testenv.Await(t, client, func() error { return pingFrom(b, "192.168.123.1") })
		})
	}
}

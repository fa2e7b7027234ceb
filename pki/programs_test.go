package pki_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
)

func TestKubeadmsCA(t *testing.T) {
	w := newWorkdir(t)
	for _, phase := range []string{"ca", "apiserver-kubelet-client"} {
		w.write("config.yaml", []byte("apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: 192.0.2.1}\n---\n"+
			"apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.0\ncertificatesDir: "+w.path))
		w.run("kubeadm", "init", "phase", "certs", phase, "--config", "config.yaml")
	}
	ca := must(pki.LoadCA(w.read("ca.crt"), w.read("ca.key")))
	assert.True(t, ca.SelfSigned())
	w.accepts(w.read("ca.crt"), client(ca), "-purpose sslclient")

	theirs := must(pki.LoadCertificate(w.read("apiserver-kubelet-client.crt"), w.read("apiserver-kubelet-client.key")))
	require.NoError(t, ca.Check(theirs, pki.Request{CommonName: "kube-apiserver-kubelet-client", Organizations: theirs.X509().Subject.Organization}))
}

func TestSSHKeygenReadsOurKeys(t *testing.T) {
	w := newWorkdir(t)
	for _, algorithm := range algorithms {
		private, authorized, err := pki.EncodeSSHKey(must(pki.GenerateKey(algorithm)))
		require.NoError(t, err)
		name := string(algorithm)
		w.write(name, private)
		assert.Equal(t, strings.Fields(string(authorized)), strings.Fields(w.run("ssh-keygen", "-y", "-f", name)))

		// A signature proves the private half.
		w.write("signers", join([]byte("jane "), authorized))
		w.run("ssh-keygen", "-Y", "sign", "-n", "test", "-f", name, name)
		verify := w.command("ssh-keygen", "-Y", "verify", "-n", "test", "-f", "signers", "-I", "jane", "-s", name+".sig")
		verify.Stdin = bytes.NewReader(private)
		require.NoError(t, verify.Run())
	}
}

func TestWeReadSSHKeygensKeys(t *testing.T) {
	for _, args := range []string{"-t ed25519", "-t ecdsa", "-t rsa -b 2048", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8"} {
		w := newWorkdir(t)
		w.run("ssh-keygen", append(strings.Fields(args), "-N", "", "-C", "jane@example.com", "-f", "id")...)
		key, err := pki.ParsePrivateKey(w.read("id"))
		require.NoError(t, err, args)
		_, authorized, err := pki.EncodeSSHKey(key)
		require.NoError(t, err)
		assert.Equal(t, replace(w.read("id.pub"), " jane@example.com", ""), authorized)

		w.run("ssh-keygen", "-p", "-a", "1", "-N", "passphrase", "-f", "id")
		require.ErrorIs(t, errOf(pki.ParsePrivateKey(w.read("id"))), pki.ErrEncryptedKey)
	}
}

func TestTLSAuthCheckAgreesWithOpenVPN(t *testing.T) {
	w, key := newWorkdir(t), pki.NewTLSAuthKey()
	w.run("openvpn", "--genkey", "secret", "theirs")
	line := strings.SplitAfter(string(key), "\n")[1]
	verdicts := map[bool]int{}
	for name, file := range map[string][]byte{
		"ours":               key,
		"theirs":             w.read("theirs"),
		"CRLF":               replace(key, "\n", "\r\n"),
		"upper case":         replace(key, line, strings.ToUpper(line)),
		"indented digits":    replace(key, line, "  "+line),
		"no final newline":   bytes.TrimSpace(key),
		"BOM before comment": join([]byte("\ufeff"), w.read("theirs")),
		"BOM before BEGIN":   join([]byte("\ufeff"), key),
		"indented BEGIN":     join([]byte(" "), key),
		"short":              replace(key, line, ""),
		"not hex":            replace(key, line, "x"+line[1:]),
		"no END":             key[:len(key)-34],
	} {
		w.write("key", file)
		out, theirs := w.try("openvpn", "--test-crypto", "--secret", "key", "--cipher", "AES-256-CBC", "--verb", "1")
		ours := pki.CheckTLSAuthKey(file)
		assert.Equal(t, theirs == nil, ours == nil, "%s: %v; OpenVPN: %.1000s", name, ours, out)
		verdicts[theirs == nil]++
	}
	assert.Len(t, verdicts, 2)
}

func TestOpenVPNConnects(t *testing.T) {
	w, ca, port := newWorkdir(t), newCA("vpn"), testenv.FreePort(t)
	w.write("ca.crt", ca.CertPEM())
	w.write("ta.key", pki.NewTLSAuthKey())
	start := func(req pki.Request, args string) *testenv.Process {
		leaf := must(ca.Issue(req))
		w.write(req.CommonName, join(leaf.CertPEM(), must(leaf.KeyPEM())))
		args += fmt.Sprintf(" --dev null --verb 2 --ca ca.crt --cert %[1]s --key %[1]s --local 127.0.0.1 --connect-retry 1", req.CommonName)
		return testenv.StartCommand(t, w.command("openvpn", strings.Fields(args)...))
	}
	server := start(pki.Request{CommonName: "server", Hosts: []string{"127.0.0.1"}},
		fmt.Sprintf("--tls-server --dh none --tls-auth ta.key 0 --remote-cert-tls client --lport %d", port))
	user := start(pki.Request{CommonName: "client"},
		fmt.Sprintf("--tls-client --tls-auth ta.key 1 --remote-cert-tls server --lport 0 --remote 127.0.0.1 %d", port))
	for peer, p := range map[string]*testenv.Process{"client": server, "server": user} {
		testenv.Await(t, p, func() error {
			if !strings.Contains(p.Log(), "["+peer+"] Peer Connection Initiated") {
				return errors.New("not connected")
			}
			return nil
		})
	}
}

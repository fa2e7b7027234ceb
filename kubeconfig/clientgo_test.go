package kubeconfig_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/kubeconfig"
)

// clientGo makes a client as a program would. It dials nothing.
func clientGo(data []byte) (*rest.Config, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(data)
	if err != nil {
		return nil, err
	}
	_, err = kubernetes.NewForConfig(rest.CopyConfig(config))
	return config, err
}

func TestInspectGivesTheVerdictOfClientGo(t *testing.T) {
	c, other := certConfig(t), certConfig(t)
	data := func(field string, parts ...[]byte) string {
		return field + "-data: " + base64.StdEncoding.EncodeToString(slices.Concat(parts...)) + ", "
	}
	file := func(field string, content []byte) string {
		path := filepath.Join(t.TempDir(), field)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		return fmt.Sprintf("%s: %q, ", field, path)
	}
	crl := []byte("-----BEGIN X509 CRL-----\nAQ==\n-----END X509 CRL-----\n")
	ca, caFile := data("certificate-authority", c.CA), file("certificate-authority", c.CA)
	cert, certFile := data("client-certificate", c.User.CertPEM), file("client-certificate", c.User.CertPEM)
	key, keyFile := data("client-key", c.User.KeyPEM), file("client-key", c.User.KeyPEM)

	random := rand.New(rand.NewPCG(1, 2))
	// usually returns its first choice three times in four, so that most files have one oddity or two.
	usually := func(choices ...string) string {
		if random.IntN(4) > 0 {
			return choices[0]
		}
		return choices[random.IntN(len(choices))]
	}
	accepted := 0
	const files = 2000
	for range files {
		text := fmt.Sprintf("%s%sclusters:\n- {%scluster: {server: %q, %s%s}}\nusers:\n- {%suser: {%s%s}}\ncontexts:\n- {%scontext: {%s%s}}\n",
			usually("apiVersion: v1\nkind: Config\n", "", "kind: Config\n", "apiVersion: v1\nkind: Config\npreferences: {}\nunknown: 1\n", "apiVersion: v2\nkind: Config\n"),
			usually("current-context: main\n", "", "current-context: ''\n", "current-context: gone\n"),
			usually("name: c, ", "", "name: '', "),
			usually("https://127.0.0.1:1", "https://[::1]:1/k8s/c1", "https://666:6443", "", "127.0.0.1:1/a b", "https://a b"),
			usually(ca, "", caFile, ca+caFile, data("certificate-authority", c.CA, crl, other.CA), data("certificate-authority", crl)),
			usually("", "insecure-skip-tls-verify: true", "tls-server-name: a", "proxy-url: 'socks5://127.0.0.1:1'", "proxy-url: 'ftp://a:"+secret+"@127.0.0.1'"),
			usually("name: u, ", ""),
			usually(cert+key, "", cert, key, certFile+keyFile, cert+keyFile, cert+certFile+key, cert+key+keyFile, key+keyFile,
				cert+data("client-key", other.User.KeyPEM), cert+data("client-key", c.User.KeyPEM, other.User.KeyPEM), cert+data("client-key", other.User.KeyPEM, c.User.KeyPEM),
				data("client-certificate", c.User.KeyPEM, c.User.CertPEM)+data("client-key", c.User.CertPEM, c.User.KeyPEM)),
			usually("", "token: "+secret, "token: a", "username: a, password: "+secret, "username: a, token: "+secret, "as: a", "as-groups: [a]", "exec: {command: none}"),
			usually("name: main, ", "", "name: '', "),
			usually("cluster: c, ", "", "cluster: gone, "),
			usually("user: u", "", "user: gone", "user: u, namespace: n1"))
		file := []byte(text)
		if random.IntN(4) == 0 {
			file = must(yaml.YAMLToJSON(file))
		}
		want, theirs := clientGo(file)
		got, ours := kubeconfig.Inspect(file)
		require.Equal(t, theirs == nil, ours == nil, "client-go: %v\nInspect: %v\n%s", theirs, ours, text)
		if ours != nil {
			require.NotContains(t, ours.Error(), secret)
			continue
		}
		accepted++
		require.Equal(t,
			[]string{want.Host, want.BearerToken, want.Username, string(want.CAData), string(want.CertData)},
			[]string{got.Server, got.User.Token, got.User.Username, string(got.CA), string(got.User.CertPEM)}, text)
	}
	require.InDelta(t, files/2, accepted, files/3, "both verdicts are common")
}

package kubeconfig_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/planekeys/planekeys/kubeconfig"
)

type risky struct {
	field, cluster, user string
	needs                kubeconfig.Allow
}

var risks = []risky{
	{"exec", httpsServer, "exec: {command: /bin/true}", kubeconfig.AllowExec},
	{"exec", httpsServer, "exec: {}", kubeconfig.AllowExec},
	{"exec", httpsServer, "<<: &a {exec: {command: /bin/true}}, x: *a", kubeconfig.AllowExec},
	{"auth-provider", httpsServer, "auth-provider: {name: oidc}", kubeconfig.AllowAuthProvider},
	{"tokenFile", httpsServer, "tokenFile: token.txt", kubeconfig.AllowFiles},
	{"client-certificate", httpsServer, "client-certificate: a.crt", kubeconfig.AllowFiles},
	{"client-key", httpsServer, "client-key: a.key", kubeconfig.AllowFiles},
	{"as", httpsServer, "as: admin", kubeconfig.AllowImpersonation},
	{"as-uid", httpsServer, "as-uid: a", kubeconfig.AllowImpersonation},
	{"as-groups", httpsServer, "as-groups: [a]", kubeconfig.AllowImpersonation},
	{"as-user-extra", httpsServer, "as-user-extra: {a: [b]}", kubeconfig.AllowImpersonation},
	{"certificate-authority", httpsServer + ", certificate-authority: ca.crt", "", kubeconfig.AllowFiles},
	{"proxy-url", httpsServer + `, proxy-url: "socks5://proxy.example.com"`, "", kubeconfig.AllowProxy},
	{"insecure-skip-tls-verify", httpsServer + ", insecure-skip-tls-verify: true", "", kubeconfig.AllowInsecure},
	{"a server without https://", `server: "http://other.example.com"`, "", kubeconfig.AllowInsecure},
}

func TestVetJudgesEveryEntry(t *testing.T) {
	assert.Equal(t, secret, must(kubeconfig.Vet(handWritten(httpsServer, ""))).AuthInfos["good"].Token)
	all := []kubeconfig.Allow{
		kubeconfig.AllowExec, kubeconfig.AllowAuthProvider, kubeconfig.AllowFiles,
		kubeconfig.AllowImpersonation, kubeconfig.AllowProxy, kubeconfig.AllowInsecure,
	}
	for _, r := range risks {
		data := handWritten(r.cluster, r.user)
		others := slices.DeleteFunc(slices.Clone(all), func(a kubeconfig.Allow) bool { return a == r.needs })
		for _, allow := range [][]kubeconfig.Allow{nil, others} {
			config, err := kubeconfig.Vet(data, allow...)
			require.ErrorIs(t, err, kubeconfig.ErrNotAllowed, r.field)
			require.ErrorContains(t, err, `"other": `+r.field+" is not allowed without "+string(r.needs))
			assert.Nil(t, config)
		}
		require.NoError(t, errOf(kubeconfig.Vet(data, r.needs)), r.field)
	}
}

// A field that a later client-go adds must be judged before Vet lets it through.
func TestVetKnowsEveryField(t *testing.T) {
	known := strings.Fields("server tls-server-name certificate-authority-data disable-compression extensions client-certificate-data client-key-data token username password")
	for _, r := range risks {
		known = append(known, r.field)
	}
	for _, entry := range []reflect.Type{reflect.TypeFor[clientcmdv1.AuthInfo](), reflect.TypeFor[clientcmdv1.Cluster]()} {
		for field := range entry.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			assert.Contains(t, known, name)
		}
	}
}

func FuzzVet(f *testing.F) {
	f.Add(handWritten(httpsServer, ""))
	for _, r := range risks {
		f.Add(handWritten(r.cluster, r.user))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := kubeconfig.Vet(data)
		if err != nil {
			return
		}
		for _, file := range clientcmd.GetConfigFileReferences(config) {
			require.Empty(t, *file)
		}
		for _, user := range config.AuthInfos {
			require.True(t, user.Exec == nil && user.AuthProvider == nil && user.Impersonate == "")
		}
	})
}

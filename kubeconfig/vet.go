package kubeconfig

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Allow names something that [Vet] refuses unless it is told otherwise.
type Allow string

// What a kubeconfig's author could do with each.
const (
	AllowExec          Allow = "AllowExec"          // run any command as the reader
	AllowAuthProvider  Allow = "AllowAuthProvider"  // use the reader's plugins and ambient credentials
	AllowFiles         Allow = "AllowFiles"         // read the reader's files, such as its own token
	AllowImpersonation Allow = "AllowImpersonation" // act as another user than the credential's
	AllowProxy         Allow = "AllowProxy"         // send the traffic through another host
	AllowInsecure      Allow = "AllowInsecure"      // use plain HTTP, or TLS without verification
)

// ErrNotAllowed is wrapped by the error for a kubeconfig that is readable, but that [Vet] refuses.
var ErrNotAllowed = errors.New("is not allowed")

// Vet parses a kubeconfig from an untrusted source, and refuses it unless every entry, used or not,
// has only inline credentials and verified TLS. Build the client from the result, not from data.
//
// Vet does not judge where a server is. The author still chooses which address the client dials.
func Vet(data []byte, allow ...Allow) (*clientcmdapi.Config, error) {
	config, err := load(data)
	if err != nil {
		return nil, err
	}
	if err := vetEntries("user", config.AuthInfos, userRisks, allow); err != nil {
		return nil, err
	}
	if err := vetEntries("cluster", config.Clusters, clusterRisks, allow); err != nil {
		return nil, err
	}
	if config.CurrentContext != "" {
		if _, _, _, err := current(config); err != nil {
			return nil, err
		}
	}
	return config, nil
}

type risk struct {
	present bool
	what    string
	needs   Allow
}

func vetEntries[T any](kind string, entries map[string]*T, risks func(*T) []risk, allow []Allow) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		for _, r := range risks(entries[name]) {
			if r.present && !slices.Contains(allow, r.needs) {
				return fmt.Errorf("kubeconfig: %s %.100q: %s %w without %s", kind, name, r.what, ErrNotAllowed, r.needs)
			}
		}
	}
	return nil
}

func userRisks(u *clientcmdapi.AuthInfo) []risk {
	return []risk{
		{u.Exec != nil, "exec", AllowExec},
		{u.AuthProvider != nil, "auth-provider", AllowAuthProvider},
		{u.TokenFile != "", "tokenFile", AllowFiles},
		{u.ClientCertificate != "", "client-certificate", AllowFiles},
		{u.ClientKey != "", "client-key", AllowFiles},
		{u.Impersonate != "", "as", AllowImpersonation},
		{u.ImpersonateUID != "", "as-uid", AllowImpersonation},
		{len(u.ImpersonateGroups) > 0, "as-groups", AllowImpersonation},
		{len(u.ImpersonateUserExtra) > 0, "as-user-extra", AllowImpersonation},
	}
}

func clusterRisks(c *clientcmdapi.Cluster) []risk {
	return []risk{
		{c.CertificateAuthority != "", "certificate-authority", AllowFiles},
		{c.ProxyURL != "", "proxy-url", AllowProxy},
		{c.InsecureSkipTLSVerify, "insecure-skip-tls-verify", AllowInsecure},
		{!strings.HasPrefix(strings.ToLower(c.Server), "https://"), "a server without https://", AllowInsecure},
	}
}

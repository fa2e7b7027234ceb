package machine

import (
	"crypto/x509"
	"maps"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// Duty says which file of the layout a flag is meant to read.
type Duty struct {
	// Secrets are the roles that may have the duty, of which the first in the set does.
	Secrets []string
	// Paths has the file of each.
	Paths []string
	// Leaf is true for a certificate, its key or a kubeconfig, and false for a root or the tokens.
	Leaf bool
}

// DutyOf returns the duty of a flag, which is empty if the layout has no file for it.
func DutyOf(flag staticpod.Flag) Duty {
	if secret, extension := leafOfFlag(flag); secret != "" {
		path := BasePath(secret) + extension
		if extension == "" {
			path = ConfPath(secret)
		}
		return Duty{[]string{secret}, []string{path}, true}
	}
	one := func(secret, path string) Duty { return Duty{Secrets: []string{secret}, Paths: []string{path}} }
	switch flag.Name {
	case "client-ca-file":
		duty := dutyOfCAs(".crt", declare.JoinedClientCAs, declare.ClientCA, declare.CA)
		duty.Paths[0] = ClientCAsFile
		return duty
	case "root-ca-file":
		return dutyOfCAs(".crt", declare.CA)
	case "requestheader-client-ca-file":
		return dutyOfCAs(".crt", declare.FrontProxyCA)
	case "etcd-cafile", "trusted-ca-file":
		return dutyOfCAs(".crt", declare.EtcdCA)
	case "peer-trusted-ca-file":
		return dutyOfCAs(".crt", declare.EtcdPeerCA, declare.EtcdCA)
	case "cluster-signing-cert-file":
		return dutyOfCAs(signerSuffix, declare.ClientCA, declare.CA)
	case "cluster-signing-key-file":
		return dutyOfCAs(".key", declare.ClientCA, declare.CA)
	case "service-account-key-file":
		return one(declare.ServiceAccountKey, SAPublicFile)
	case "service-account-signing-key-file", "service-account-private-key-file":
		return one(declare.ServiceAccountKey, SAKeyFile)
	case "token-auth-file":
		return one(declare.StaticTokens, TokensFile)
	case encryptionFlag:
		return one(declare.EncryptionKey, EncryptionFile)
	}
	return Duty{}
}

const (
	encryptionFlag = "encryption-provider-config"
	signerSuffix   = "-signer.crt"
)

func dutyOfCAs(suffix string, cas ...string) Duty {
	duty := Duty{Secrets: cas}
	for _, ca := range cas {
		duty.Paths = append(duty.Paths, BasePath(ca)+suffix)
	}
	return duty
}

// leafOfFlag returns no extension for a kubeconfig.
func leafOfFlag(flag staticpod.Flag) (secret, extension string) {
	if flag.Component == staticpod.ControllerManager || flag.Component == staticpod.Scheduler {
		if strings.HasSuffix(flag.Name, "kubeconfig") {
			return flag.Component, ""
		}
		return "", ""
	}
	for _, pair := range [][3]string{
		{declare.APIServer, "tls-cert-file", "tls-private-key-file"},
		{declare.KubeletClient, "kubelet-client-certificate", "kubelet-client-key"},
		{declare.FrontProxyClient, "proxy-client-cert-file", "proxy-client-key-file"},
		{declare.EtcdClient, "etcd-certfile", "etcd-keyfile"},
		{declare.EtcdServer, "cert-file", "key-file"},
		{declare.EtcdPeer, "peer-cert-file", "peer-key-file"},
	} {
		switch flag.Name {
		case pair[1]:
			return pair[0], ".crt"
		case pair[2]:
			return pair[0], ".key"
		}
	}
	return "", ""
}

// signsWith reports whether a flag gives the controller manager a signer's "cert" or "key".
func signsWith(flag staticpod.Flag, part string) bool {
	return strings.HasPrefix(flag.Name, "cluster-signing-") && strings.HasSuffix(flag.Name, "-"+part+"-file")
}

// KeysIn names the keys of a PEM file, an encryption configuration or a kubeconfig's CAs, however
// they are encoded. A public key's name is its PEM, and that of an encryption key is secret.
func KeysIn(file []byte) []string {
	if info, err := kubeconfig.Inspect(file); err == nil {
		file = info.CA
	}
	if config, err := encryptionconfig.Parse(file); err == nil {
		return config.KeyIDs()
	}
	keys, _ := pki.ParsePublicKeys(file) // any other file has no keys
	var names []string
	for _, key := range keys {
		if encoded, err := pki.EncodePublicKey(key); err == nil {
			names = append(names, string(encoded))
		}
	}
	return names
}

// ChainIn returns the certificates of a leaf's file or of a kubeconfig's user, or nil for any other file.
func ChainIn(file []byte) []*x509.Certificate {
	if info, err := kubeconfig.Inspect(file); err == nil {
		file = info.User.CertPEM
	}
	chain, err := pki.ParseCertificates(file)
	if err != nil || chain[0].IsCA {
		return nil
	}
	return chain
}

// IssuedUnder reports whether a CA of the bundle signed a certificate of the chain. Expiry does not count.
func IssuedUnder(bundle []byte, chain []*x509.Certificate) bool {
	cas, _ := pki.ParseCertificates(bundle) // a damaged bundle has issued nothing
	return slices.ContainsFunc(chain, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return cert.CheckSignatureFrom(ca) == nil })
	})
}

// Lacks reports whether wanted has an entry that have does not.
func Lacks(have, wanted []string) bool {
	return slices.ContainsFunc(wanted, func(entry string) bool { return !slices.Contains(have, entry) })
}

func tokensByUser(file []byte) map[string][]string {
	rows, _ := text.Tokens(file) // a damaged file has no tokens
	tokens := map[string][]string{}
	for _, row := range rows {
		tokens[row.User] = append(tokens[row.User], row.Token)
	}
	return tokens
}

// TokensIn returns the tokens of a token file, sorted.
func TokensIn(file []byte) []string {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(tokensByUser(file)))...)))
}

package join

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-logr/logr"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/certificate"

	"github.com/planekeys/planekeys/internal/retry"
	"github.com/planekeys/planekeys/pki"
)

// The prefixes of the kubelet's two series of files in its CertDir.
const (
	clientSeries  = "kubelet-client"
	servingSeries = "kubelet-server"
)

// pair is a certificate with its key.
type pair struct {
	leaf *x509.Certificate
	// chain is the PEM of the leaf and of what is sent along with it.
	chain, key []byte
}

// loadPair returns nil if there is no certificate.
func loadPair(source string, certPEM, keyPEM []byte) (*pair, error) {
	if certPEM == nil {
		return nil, nil
	}
	cert, err := pki.LoadCertificate(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("read the certificate of %s: %w; move the file away to have it made anew", source, err)
	}
	key, err := cert.KeyPEM()
	return &pair{cert.X509(), cert.CertPEM(), key}, err
}

// isCurrent reports whether the pair is from the signer, and before the last tenth of its life.
// A kubelet that renews by itself has done so by then.
func (p *pair) isCurrent(signer Certificates) bool {
	if p == nil {
		return false
	}
	life := p.leaf.NotAfter.Sub(p.leaf.NotBefore)
	return signedBy(p.leaf, signer[0]) && time.Until(p.leaf.NotAfter) > life/10
}

// withChain returns the pair with just these certificates sent along.
func (p *pair) withChain(chain Certificates) *pair {
	return &pair{p.leaf, slices.Concat(Certificates{p.leaf}, chain).pem(), p.key}
}

func (p *pair) credential() rest.Config {
	return rest.Config{TLSClientConfig: rest.TLSClientConfig{CertData: p.chain, KeyData: p.key}}
}

func (u *update) currentFile(series string) string {
	return filepath.Join(u.CertDir, series+"-current.pem")
}

func (u *update) readSeries(series string) (*pair, error) {
	data, err := readIfPresent(u.currentFile(series))
	if err != nil {
		return nil, err
	}
	return loadPair(u.currentFile(series), data, data)
}

// writeSeries makes next the current pair of a series, with the code by which the kubelet does that.
func (u *update) writeSeries(series string, current, next *pair) error {
	if current != nil && bytes.Equal(current.chain, next.chain) {
		return nil
	}
	if err := u.markRestart(); err != nil {
		return err
	}
	store, err := certificate.NewFileStoreWithLogger(logr.Discard(), series, u.CertDir, u.CertDir, "", "")
	if err != nil {
		return err
	}
	_, err = store.Update(next.chain, next.key)
	return err
}

// clientPairs are the two places in which a kubelet has a client certificate. With rotateCertificates
// it uses the one in its CertDir, and without it the one that its kubeconfig embeds or names. That
// setting cannot be seen from here, so both are kept current. Either may be nil.
type clientPairs struct {
	configured, stored *pair
	// linked means that the kubeconfig names the file in CertDir, so that there is only one place.
	linked bool
}

// best returns the pair that was issued last.
func (c clientPairs) best() *pair {
	if c.configured != nil && c.stored != nil && c.configured.leaf.NotBefore.After(c.stored.leaf.NotBefore) {
		return c.configured
	}
	return cmp.Or(c.stored, c.configured)
}

func (u *update) readClientPairs(conf *kubeconfigFile) (pairs clientPairs, err error) {
	if conf == nil {
		return clientPairs{}, nil
	}
	if pairs.stored, err = u.readSeries(clientSeries); err != nil {
		return clientPairs{}, err
	}
	user := conf.user
	if len(user.ClientCertificateData) == 0 {
		named := conf.resolve(user.ClientCertificate)
		pairs.linked = named == u.currentFile(clientSeries)
		if dir := filepath.Dir(named); !pairs.linked && filepath.Base(named) == filepath.Base(u.currentFile(clientSeries)) {
			return clientPairs{}, fmt.Errorf("field CertDir: is %s, but %s shows that the kubelet uses %s", u.CertDir, conf.path, dir)
		}
	}
	cert, certErr := conf.content(user.ClientCertificateData, user.ClientCertificate)
	key, keyErr := conf.content(user.ClientKeyData, user.ClientKey)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return clientPairs{}, err
	}
	pairs.configured, err = loadPair(conf.path, cert, key)
	return pairs, err
}

// updateClient leaves a current client certificate in both places, and returns one.
func (u *update) updateClient(ctx context.Context, conf *kubeconfigFile, pairs clientPairs) (*pair, error) {
	signer := u.cluster.ClientSigner
	// A current pair in the kubeconfig is left as it is, because package controlplane may own that file.
	keepConfigured := !pairs.linked && pairs.configured.isCurrent(signer)
	var next *pair
	switch {
	case keepConfigured && pairs.stored == nil:
		return pairs.configured, nil
	case pairs.stored.isCurrent(signer):
		next = pairs.stored
	case keepConfigured:
		next = pairs.configured
	default:
		var err error
		if next, err = u.renewClient(ctx, conf, pairs.best()); err != nil {
			return nil, err
		}
	}
	// A kubelet does not start on a client chain of which any part has expired.
	endsSooner := func(cert *x509.Certificate) bool { return cert.NotAfter.Before(next.leaf.NotAfter) }
	next = next.withChain(slices.DeleteFunc(slices.Clone(signer[1:]), endsSooner))
	if err := u.writeSeries(clientSeries, pairs.stored, next); err != nil {
		return nil, err
	}
	if keepConfigured || pairs.linked {
		return next, nil
	}
	conf.user.ClientCertificate, conf.user.ClientCertificateData = u.currentFile(clientSeries), nil
	conf.user.ClientKey, conf.user.ClientKeyData = u.currentFile(clientSeries), nil
	return next, u.save(conf)
}

// renewClient asks with the old certificate, and with the token if the cluster refuses that.
func (u *update) renewClient(ctx context.Context, conf *kubeconfigFile, old *pair) (*pair, error) {
	order := order{old.leaf, certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.UsageClientAuth, u.cluster.ClientSigner[0]}
	next, err := u.request(ctx, conf.cluster, old.credential(), order)
	if !apierrors.IsUnauthorized(err) {
		return next, err
	}
	if u.Token.isZero() {
		return nil, fmt.Errorf("the API server refuses the certificate from %q that ends at %s, so %w",
			old.leaf.Issuer, old.leaf.NotAfter.Format(time.RFC3339), ErrTokenNeeded)
	}
	// An API server takes a moment to learn of a token that has just been stored.
	err = retry.OnError(wait.Backoff{Steps: 6, Duration: 100 * time.Millisecond, Factor: 2}, apierrors.IsUnauthorized, func() (err error) {
		next, err = u.request(ctx, conf.cluster, rest.Config{BearerToken: u.Token.Reveal()}, order)
		return err
	})
	if apierrors.IsUnauthorized(err) {
		return nil, fmt.Errorf("the API server refuses the certificate, and token %s too: %w that is stored and has not expired", u.Token.id, ErrTokenNeeded)
	}
	return next, err
}

// updateServing renews the serving certificate, if the kubelet has asked the cluster for one before.
func (u *update) updateServing(ctx context.Context, conf *kubeconfigFile, client *pair) error {
	stored, err := u.readSeries(servingSeries)
	if stored == nil || err != nil {
		return err
	}
	next, signer := stored, u.cluster.ServingSigner
	if !stored.isCurrent(signer) {
		order := order{stored.leaf, certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth, signer[0]}
		if next, err = u.request(ctx, conf.cluster, client.credential(), order); err != nil {
			return err
		}
	}
	return u.writeSeries(servingSeries, stored, next.withChain(signer[1:]))
}

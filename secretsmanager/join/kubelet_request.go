package join

import (
	"context"
	"crypto/x509"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"

	"github.com/planekeys/planekeys/pki"
)

// order describes a certificate to ask the cluster for.
type order struct {
	// like has the subject and the hosts.
	like       *x509.Certificate
	signerName string
	usage      certificatesv1.KeyUsage
	// issuer is the CA that must have signed the answer.
	issuer *x509.Certificate
}

// request makes a key, sends a CertificateSigningRequest for it, and waits for the certificate.
func (u *update) request(ctx context.Context, server *clientcmdapi.Cluster, credential rest.Config, o order) (*pair, error) {
	key, err := pki.GenerateKey(pki.ECDSAP256) // as the kubelet does
	if err != nil {
		return nil, err
	}
	keyPEM, err := pki.EncodePrivateKey(key)
	if err != nil {
		return nil, err
	}
	// The hosts keep their spelling, since the kubelet compares them with its Node's letter by letter.
	request, err := certutil.MakeCSR(key, &o.like.Subject, o.like.DNSNames, o.like.IPAddresses)
	if err != nil {
		return nil, err
	}
	usages := []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, o.usage}
	if o.like.KeyUsage&x509.KeyUsageKeyEncipherment != 0 {
		usages = append(usages, certificatesv1.UsageKeyEncipherment) // older signers insist on it
	}

	ctx, cancel := context.WithTimeout(ctx, u.Timeout)
	defer cancel()
	var issued []byte
	err = u.connect(server, credential, func(client kubernetes.Interface) error {
		name, uid, err := csr.RequestCertificateWithContext(ctx, client, request, "", o.signerName, nil, usages, key)
		if err != nil {
			return err
		}
		issued, err = csr.WaitForCertificate(ctx, client, name, uid)
		if wait.Interrupted(err) {
			return fmt.Errorf("the request %s was not answered; check that an approver and the controller manager run: %w", name, ctx.Err())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	next, err := loadPair("the cluster's answer", issued, keyPEM)
	if err != nil {
		return nil, err
	}
	if !signedBy(next.leaf, o.issuer) {
		return nil, fmt.Errorf("the controller manager signs with %q and not with %q: roll the same phase out to it, and call again",
			next.leaf.Issuer, o.issuer.Subject)
	}
	return next, nil
}

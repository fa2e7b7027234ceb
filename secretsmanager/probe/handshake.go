package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
)

// hello is what a server tells anyone who connects.
type hello struct {
	chain []*x509.Certificate
	// clientCAs are the subjects of the CAs that it accepts for clients. A Go server lists the very
	// pool against which it verifies them.
	clientCAs [][]byte
}

// shakeHands connects to a server and sends it nothing but a TLS handshake with no certificate.
func (p *prober) shakeHands(ctx context.Context, address, serverName string) (hello, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	conn, err := p.Dial(ctx, "tcp", address)
	if err != nil {
		return hello{}, err
	}
	defer conn.Close()

	var h hello
	askedForCertificate := false
	err = tls.Client(conn, &tls.Config{
		ServerName: serverName,
		// The caller judges the chain, and must also see one that no longer verifies.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			h.chain = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			h.clientCAs, askedForCertificate = request.AcceptableCAs, true
			return &tls.Certificate{}, nil
		},
	}).HandshakeContext(ctx)
	// By the time that we are asked for a certificate, the server has proved that it holds its key.
	// It is free to hang up on a client that has none.
	if err != nil && !askedForCertificate {
		return hello{}, err
	}
	return h, nil
}

// cause describes a failure without the local port, the URL or the time, so that the same state gives the same text.
func cause(err error) string {
	var network *net.OpError
	var request *url.Error
	var timeout net.Error
	var lookup *net.DNSError
	var invalid x509.CertificateInvalidError
	switch {
	case errors.As(err, &timeout) && timeout.Timeout():
		return "the time limit has passed"
	case errors.As(err, &lookup):
		return "its name cannot be looked up"
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return "its certificate has expired or is not valid yet"
	case errors.As(err, &network):
		return network.Err.Error()
	case errors.As(err, &request):
		return request.Err.Error()
	}
	return err.Error()
}

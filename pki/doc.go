// Package pki makes and reads the keys and certificates of a control plane. It keeps no state,
// touches no file and imports nothing from Kubernetes.
//
// Most programs need two calls: [NewCA] or [LoadCA] for an authority, and [CA.Issue] for each leaf.
//
//	ca, err := pki.NewCA(pki.CARequest{CommonName: "kubernetes"})
//	server, err := ca.Issue(pki.Request{Hosts: []string{"api.example.com", "10.96.0.1"}})
//	client, err := ca.Issue(pki.Request{CommonName: "jane", Organizations: []string{"developers"}})
//
// A zero field means the default: an ECDSA P-256 key, one year for a leaf and ten for a CA. Every
// certificate is valid from [Backdate] before its issue, has a random serial number, and ends no
// later than the chain above it.
//
// To decide whether a stored certificate must be issued again, read it with [LoadCertificate] and
// pass it to [CA.Check], which names the first way in which it differs from the request.
// [Certificate.Verify] needs only the roots, and checks the path to them.
//
// # Keys held elsewhere
//
// A key is any [crypto.Signer], so a CA can live in a KMS or an HSM: set [CARequest].Signer, or use
// [LoadCASigner]. A client that keeps its own key sends a request from [NewCSR], and the CA answers
// with [CA.SignCSR].
//
// # Input
//
// The readers take PEM as tools and editors write it: with a byte order mark, any line ends,
// indentation, and text between the blocks. A damaged block is an error that gives its line. An
// input may have up to 1 MiB, a certificate up to 1,000 hosts, and an RSA key up to 8,192 bits.
// Errors never quote a key, and the types of this package print without theirs.
//
// Package [github.com/planekeys/planekeys/pki/pkitest] has fixtures for tests.
package pki

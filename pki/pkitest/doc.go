// Package pkitest makes certificates for tests, each in one call. A TLS test needs one line:
//
//	serverConfig, clientConfig := pkitest.TLS(t)
//
// For more control, make a [CA] and ask it for leaves, configurations and files:
//
//	ca := pkitest.NewCA(t)
//	server := ca.ServerConfig(ca.Server())
//	client := ca.ClientConfig(ca.Client("jane", "developers"))
//	stale := ca.ClientConfig(ca.Expired(pki.Request{CommonName: "joe"}))
//
// Keys are ECDSA P-256 and new on every call, so no key need be committed and no fixture goes out
// of date. Nothing is shared between calls, so parallel tests are safe. A failure ends the test
// that was given to the constructor.
package pkitest

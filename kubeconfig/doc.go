// Package kubeconfig builds, inspects and vets kubeconfigs. It works on bytes: it opens no file,
// runs no plugin and dials no server.
//
// [Build] writes a self-contained kubeconfig for a user with a certificate, a token or a password.
// Equal input gives equal bytes, so comparing them tells whether a stored one is up to date.
//
//	data, err := kubeconfig.Build(kubeconfig.Config{
//		Servers: []kubeconfig.Server{{Address: "api.example.com:6443"}},
//		CA:      ca.CertPEM(),
//		User:    kubeconfig.User{CertPEM: cert.CertPEM(), KeyPEM: keyPEM},
//	})
//
// [Inspect] reads back the current context's credentials and the time at which they expire.
//
// [Vet] is for a kubeconfig that someone else supplies. Such a file can make its reader run a
// command or send a local file to a server, and Vet refuses one that would.
//
// A kubeconfig may have up to 1 MiB. Errors never quote a key, a token or a password.
package kubeconfig

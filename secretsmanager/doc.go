// Package secretsmanager creates, renews and rotates a set of secrets that depend on each other.
//
// Declare the whole set as specs, and call [Manager.Generate] whenever you like:
//
//	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
//	result, err := manager.Generate(ctx,
//		secretsmanager.CASpec{Name: "ca"},
//		secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"webhook.demo.svc"}},
//	)
//
// [Result.Data] then has tls.crt and tls.key under "webhook", and the bundle to trust under
// "ca-bundle". Call Generate again after [Result.RequeueAfter]. A pass with nothing to do costs one
// List, no write and no public-key work. [Manager.Plan] shows what a pass would do, and why.
//
// Package controlplane has the specs of a whole Kubernetes control plane. Packages dirstore,
// kubestore and sealedstore have durable stores, and package publish makes copies for consumers.
//
// # Roots and everything else
//
// CAs, signing keys, encryption keys and SSH keys are roots. The manager never replaces or deletes a
// root unasked, except that a self-signed CA rotates before it expires. A root that is lost, damaged,
// rolled back or replaced is a [RootError] for every call; its dependants wait, and the rest of the set
// goes on. [Manager.Restore] and [Manager.Adopt] bring it back, and [Manager.Abandon] gives it up.
// With [WithSetID], even the loss of the whole store is an error and not a new set. A changed spec is
// pending until the root's next rotation.
//
// Everything else heals. A certificate, bundle or kubeconfig that is damaged, due, off its spec or
// signed by the wrong CA is made again, and so is a lost token or password.
//
// # Rotation
//
// [Manager.Rotate] takes roots and static tokens through three phases: trust the new key, switch to
// it, and be done with the old one. Roll out each phase before you ask for the next, and no request
// fails. A [Gate] checks that for you. The state is in the store, so every call can be repeated after
// a crash.
//
// # Many writers
//
// A key is used only after the store has accepted it, and every write is a compare-and-swap. Any
// number of managers can therefore share a set with no leader, and can be killed at any moment.
//
// # Beyond that
//
// [Manager.Adopt] takes in existing keys, [Manager.Cleanup] deletes what is no longer wanted,
// [Manager.Status] lists what is stored, and [Copy] backs up or moves a set. [Manager.Destroy]
// deletes one. [Apply] serves a single Secret with no store. Programs that share a store each need
// their own [WithIdentity].
//
// What a release has stored stays readable in every later one. The limits are 10,000 specs in a call
// and 1 MiB in a secret. Keys and tokens never appear in errors, logs, plans or printed results.
package secretsmanager

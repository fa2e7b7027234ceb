package controlplane

import (
	"slices"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Specs returns the specs of every secret of the control plane, for [secretsmanager.Manager.Generate].
// It makes no key and is cheap enough to call on every pass. Append specs of your own as you like.
func Specs(config Config) ([]secretsmanager.Spec, error) {
	return declare.Specs(declare.Config(config))
}

// ClientCABundle returns the name of the Secret whose ca.crt the API server must trust for clients.
// It never holds the front proxy's or etcd's CA.
func ClientCABundle(config Config) (string, error) {
	p, err := declare.Config(config).Normalize()
	if err != nil {
		return "", err
	}
	return p.ClientCABundle(), nil
}

// ObsoleteRoots returns the roots that a control plane may once have had and the specs no longer
// want, such as [VPNCA] after a change of tunnel. Pass them to [secretsmanager.Manager.Cleanup] once
// the change is rolled out. Those that are not stored do no harm there.
//
// It names only the CAs of tunnels and of the metrics server. Any other CA may have signed
// credentials outside the store, so deleting it is left to you.
func ObsoleteRoots(specs []secretsmanager.Spec) []string {
	return slices.DeleteFunc([]string{VPNCA, KonnectivityCA, MetricsServerCA}, func(root string) bool { return declare.Among(specs, root) })
}

// Moving returns the secrets that a change of [Config.ExtraCAs] or [Config.Identities] has left between
// two CAs. They are in the phase trust. Roll that out, and take them to switch and done as the Names of
// one [secretsmanager.Rotation].
func Moving(result *secretsmanager.Result) []string { return declare.Moving(result) }

// CAs returns the names of the CAs among the specs, for the Names of a [secretsmanager.Rotation].
// Which ones a control plane has depends on its identities, tunnel and further CAs.
func CAs(specs []secretsmanager.Spec) []string {
	var names []string
	for _, spec := range specs {
		switch spec.(type) {
		case secretsmanager.CASpec, *secretsmanager.CASpec:
			names = append(names, spec.SecretName())
		}
	}
	return names
}

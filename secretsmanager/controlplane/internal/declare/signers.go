package declare

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Signers are the CAs with which the controller manager signs client certificates and kubelets' serving certificates.
type Signers struct{ Client, Serving string }

// Signers returns the CAs that sign in the phase that [Plane.At] was given, or else those of the Config.
func (p *Plane) Signers() Signers {
	if p.signers != (Signers{}) {
		return p.signers
	}
	return Signers{Client: p.Signer(ClientCA), Serving: p.KubeletServingCA()}
}

// At returns the plane in the phase of a result. A CA that was taken out of the Config goes on signing
// until the switch, since an API server that is yet to be rolled out accepts no other.
func (p *Plane) At(result *secretsmanager.Result) (*Plane, error) {
	if result == nil {
		return p, nil
	}
	if err := CheckKubeletCA(result, p.Identities == OpenShift); err != nil {
		return nil, err
	}
	if err := p.checkReturningCAs(result); err != nil {
		return nil, err
	}
	servingCandidates := []string{KubeletCA, ClientCA}
	if forOpenShift, _ := kubeletCAOrigins(result); forOpenShift {
		servingCandidates = []string{ClientCA}
	}
	at, wanted := *p, p.Signers()
	at.signers = Signers{
		Client:  p.signerInUse(result, wanted.Client, ClientCA),
		Serving: p.signerInUse(result, wanted.Serving, servingCandidates...),
	}
	return &at, nil
}

// signerInUse returns the first of the former CAs that the wanted one is yet to take over from, or else the wanted one.
func (p *Plane) signerInUse(result *secretsmanager.Result, wanted string, former ...string) string {
	for _, ca := range former {
		if !p.Has(ca) && isMadeFrom(result, wanted, ca) && awaitsSwitch(result, ca) {
			return ca
		}
	}
	return wanted
}

func isMadeFrom(result *secretsmanager.Result, name, input string) bool {
	secret := result.Secret(name)
	if secret == nil {
		return false
	}
	_, found := secretsmanager.Inspect(secret, time.Time{}).Inputs[input]
	return found
}

// awaitsSwitch reports whether the leaves that move from a CA are in trust. If the CA has no such
// leaf, it keeps step with the leaves of the others.
func awaitsSwitch(result *secretsmanager.Result, ca string) bool {
	hasLeaves := slices.ContainsFunc(result.Steps, func(step secretsmanager.Step) bool { return step.FormerCA == ca })
	return slices.ContainsFunc(result.Steps, func(step secretsmanager.Step) bool {
		counts := step.FormerCA == ca || (step.FormerCA != "" && !hasLeaves)
		return counts && step.Phase == secretsmanager.PhaseTrust
	})
}

// kubeletCAOrigins reports whether the stored kubelet-ca has a certificate that was made for OpenShift's
// identities, and one that was made for others. Its name is all that the store remembers of them, so
// a CA of the user's own counts as neither.
func kubeletCAOrigins(result *secretsmanager.Result) (openShift, other bool) {
	certs, _ := pki.ParseCertificates(result.Data(KubeletCA)[secretsmanager.DataBundle]) // There may be no such CA.
	for _, cert := range certs {
		name := cert.Subject.CommonName
		fromGardenlet := strings.HasPrefix(name, "ca-kubelet")
		openShift = openShift || name == identitiesOf(OpenShift).caNames[KubeletCA]
		other = other || name == KubeletCA || name == identitiesOf(Gardener).caNames[KubeletCA] || fromGardenlet
	}
	return openShift, other
}

// CheckKubeletCA refuses to take a kubelet-ca to or from OpenShift's identities. Those alone have
// client-ca sign kubelets' serving certificates, and no phase would let the two CAs overlap.
func CheckKubeletCA(result *secretsmanager.Result, openShift bool) error {
	forOpenShift, forOthers := kubeletCAOrigins(result)
	fits := (openShift && forOpenShift) || (!openShift && forOthers)
	if fits || (!forOpenShift && !forOthers) || result.Step(KubeletCA).Name == "" {
		return nil
	}
	return fmt.Errorf("%w: %[2]q was made for other Identities, and under these the API servers would not accept the kubelets' serving certificates: "+
		"go back to the former Config; change to Kubeadm without %[2]q, take that rotation to done, name the removed CAs to Cleanup and delete their files; "+
		"then change to these Identities. If the cluster already runs on them, rotate %[2]q instead", secretsmanager.ErrRefused, KubeletCA)
}

// checkReturningCAs refuses an extra CA that comes back while it is still stored. Unlike a new one it
// does not start from the CA that has the duty, so its verifiers would refuse all that is in use.
func (p *Plane) checkReturningCAs(result *secretsmanager.Result) error {
	for _, ca := range []string{ClientCA, KubeletCA, EtcdPeerCA} {
		former := p.splitFrom(ca)
		if former == "" || isMadeFrom(result, ca, former) {
			continue
		}
		for _, step := range result.Steps {
			if step.FormerCA == former && isMadeFrom(result, step.Name, ca) {
				return fmt.Errorf("%w: %q is left from an earlier Config, and its verifiers would not accept %q: "+
					"take it out of the Config again, finish any rotation, name it to Cleanup, and then add it", secretsmanager.ErrRefused, ca, step.Name)
			}
		}
	}
	return nil
}

package declare

import (
	"slices"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
)

// A duty is named after the extra CA that can take it over. Without that CA, its parent does it.

// parentOf returns the CA from which a duty is split off, or "".
func parentOf(duty string) string {
	switch duty {
	case ControlPlaneCA, AdminCA, KubeletCA:
		return ClientCA
	case ClientCA:
		return CA
	case EtcdPeerCA:
		return EtcdCA
	}
	return ""
}

// Signer returns the CA that does a duty: the one of that name, or the one from which it is split off.
func (p *Plane) Signer(duty string) string {
	if parent := parentOf(duty); parent != "" && !p.Has(duty) {
		return p.Signer(parent)
	}
	return duty
}

// splitFrom returns the CA that would do an extra CA's duty without it, or "". If the extra CA is added
// to a running cluster, it starts as a rotation away from that one.
func (p *Plane) splitFrom(ca string) string {
	if !p.Has(ca) {
		return ""
	}
	return p.Signer(parentOf(ca))
}

// absorbs returns the extra CAs that the set lacks, and that may have done one of this CA's duties
// before. Its verifiers trust such a CA for as long as leaves are moving over.
func (p *Plane) absorbs(ca string) (absent []string) {
	for _, duty := range ExtraCAs() {
		if p.Signer(duty) != ca {
			continue
		}
		for former := duty; parentOf(former) != ""; former = parentOf(former) {
			if !p.Has(former) && !slices.Contains(absent, former) {
				absent = append(absent, former)
			}
		}
	}
	return absent
}

// Moving returns the secrets that are between two CAs.
func Moving(result *secretsmanager.Result) []string {
	if result == nil {
		return nil
	}
	var names []string
	for _, step := range result.Steps {
		if step.FormerCA != "" || isSplitting(result, step) {
			names = append(names, step.Name)
		}
	}
	return names
}

// isSplitting reports whether an extra CA is in a rotation and still made from another CA.
func isSplitting(result *secretsmanager.Result, step secretsmanager.Step) bool {
	if step.Phase == "" || !slices.Contains(ExtraCAs(), step.Name) {
		return false
	}
	secret := result.Secret(step.Name)
	return secret != nil && len(secretsmanager.Inspect(secret, time.Time{}).Inputs) > 0
}

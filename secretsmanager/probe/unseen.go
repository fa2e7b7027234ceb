package probe

import (
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// unseenUsers lists the users of the set that no server's answer covers.
func (p *prober) unseenUsers() []Finding {
	var findings []Finding
	for name, status := range p.secrets {
		holder := Finding{Part: Holder, Name: name}.about(Uses, p.withInputs(name)...)
		outside := Finding{Part: Outside, Name: name}.about(Uses, name)
		askedAPIServers := len(p.APIServers) > 0
		switch status.Kind {
		case secretsmanager.KindBundle:
			// Whoever mounts it is an outsider of its CAs.
		case secretsmanager.KindCA:
			findings = append(findings, outside.about(Uses, p.withInputs(name)...).unseen(
				"copies of its bundle, and certificates that are not in the store, cannot be seen",
				"hand out the present bundle, and at switch have the certificates issued again"))
		case secretsmanager.KindSigningKey:
			findings = append(findings, outside.unseen(
				"the tokens that it has signed, and other verifiers than API servers, cannot be seen",
				"hand out the public keys, and at switch let the old tokens expire or replace them"))
		case secretsmanager.KindSSHKey:
			findings = append(findings, outside.unseen("authorized_keys on the machines cannot be seen", "put the present file on each"))
		case secretsmanager.KindEncryptionKey:
			if !askedAPIServers || name != controlplane.EncryptionKey {
				findings = append(findings, holder.unseen("no API server was asked about it", cureRestart))
			}
		case secretsmanager.KindStaticTokens:
			if !askedAPIServers || name != controlplane.StaticTokens {
				findings = append(findings, holder.unseen("no API server was asked about it", cureRestart))
			}
			findings = append(findings, outside.unseen(
				"copies of its tokens, and whether a token that is no longer stored still works, cannot be seen",
				"hand out the present tokens, and at done restart the API servers"))
		default:
			if _, seen := p.seen.Load(name); !seen {
				findings = append(findings, holder.unseen("what it has loaded cannot be seen", cureRestart))
			}
		}
	}
	return findings
}

package controlplane

import (
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Nodes says how kubelets are tied to a control plane. All fields but Server are names of CAs.
type Nodes struct {
	// Server is the URL at which they reach the API server.
	Server string
	// ClientSigner signs their client certificates, and ServingSigner their serving certificates.
	// A CA that was taken out of the Config stays the signer until the switch. The result has it.
	ClientSigner, ServingSigner string
	// Callers signs the certificate with which the API server calls them.
	Callers string
}

// NodesOf returns what the kubelets of a control plane rely on in the phase of a result. It refuses a
// change of CAs that would cut them off, with [secretsmanager.ErrRefused] and the steps to take instead.
// With a nil result, it returns what holds while nothing moves.
func NodesOf(config Config, result *secretsmanager.Result) (Nodes, error) {
	p, err := declare.Config(config).Normalize()
	if err != nil {
		return Nodes{}, err
	}
	if p, err = p.At(result); err != nil {
		return Nodes{}, err
	}
	signers := p.Signers()
	return Nodes{Server: p.NodeServer(), ClientSigner: signers.Client, ServingSigner: signers.Serving, Callers: p.Signer(KubeletCA)}, nil
}

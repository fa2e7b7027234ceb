package controlplane

import "github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"

// Nodes says how kubelets are tied to a control plane. All fields but Server are names of CAs.
type Nodes struct {
	// Server is the URL at which they reach the API server.
	Server string
	// ClientSigner signs their client certificates, and ServingSigner their serving certificates.
	ClientSigner, ServingSigner string
	// Callers signs the certificate with which the API server calls them.
	Callers string
}

// NodesOf returns what the kubelets of a control plane rely on, which depends on its [Config.ExtraCAs].
func NodesOf(config Config) (Nodes, error) {
	p, err := declare.Config(config).Normalize()
	if err != nil {
		return Nodes{}, err
	}
	return Nodes{Server: p.NodeServer(), ClientSigner: p.Signer(ClientCA), ServingSigner: p.KubeletServingCA(), Callers: p.Signer(KubeletCA)}, nil
}

package probe

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const (
	cureRestart   = "give it the present files and restart it"
	cureKubelet   = "bring its files to the present phase, as package join does, and restart it"
	cureUnreached = "start it, or take it out of the cluster if it is gone"
)

// role is what all servers of one part must present and accept.
type role struct {
	part Part
	// leaves are the stored certificates of the role. A server that has none of them, such as a
	// kubelet, must have one from the CA.
	leaves []*leaf
	ca     string
	// clients is nil if the server asks for no certificate.
	clients *trust
	cure    string
}

func (e *expected) apiServerRole() *role {
	return &role{
		part: APIServer, leaves: e.leavesOf(controlplane.APIServer), ca: controlplane.CA,
		clients: e.trustIn(e.clientBundle(), secretsmanager.BundleName(controlplane.FrontProxyCA)), cure: cureRestart,
	}
}

// clientBundle returns the secret that an API server has as its --client-ca-file.
func (e *expected) clientBundle() string {
	return e.firstOf("client-cas", secretsmanager.BundleName(controlplane.ClientCA), secretsmanager.BundleName(controlplane.CA))
}

func (e *expected) etcdRole() *role {
	return &role{
		part: Etcd, leaves: e.leavesOf("etcd-server"), ca: controlplane.EtcdCA,
		clients: e.trustIn(secretsmanager.BundleName(controlplane.EtcdCA)), cure: cureRestart,
	}
}

func (e *expected) etcdPeerRole() *role {
	ca := e.firstOf(controlplane.EtcdPeerCA, controlplane.EtcdCA)
	return &role{
		part: EtcdPeer, leaves: e.leavesOf("etcd-peer"), ca: ca,
		clients: e.trustIn(secretsmanager.BundleName(ca)), cure: cureRestart,
	}
}

func (e *expected) kubeletRole() *role {
	ca := e.firstOf(controlplane.KubeletCA, controlplane.ClientCA, controlplane.CA)
	return &role{part: Kubelet, ca: ca, clients: e.trustIn(secretsmanager.BundleName(ca)), cure: cureKubelet}
}

func (e *expected) otherRole(server Server) (*role, error) {
	i := slices.IndexFunc(e.leaves, func(l *leaf) bool { return l.name == server.Certificate })
	if i < 0 || e.leaves[i].issuer == nil {
		return nil, fmt.Errorf("the result has no certificate %.100q together with its CA", server.Certificate)
	}
	r := &role{part: OtherServer, leaves: e.leaves[i : i+1], ca: e.leaves[i].issuer.name, cure: cureRestart}
	if server.ClientCA == "" {
		return r, nil
	}
	if e.cas[server.ClientCA] == nil {
		return nil, fmt.Errorf("the result has no CA %.100q", server.ClientCA)
	}
	r.clients = e.trustIn(secretsmanager.BundleName(server.ClientCA))
	return r, nil
}

// secretsOf returns all secrets whose rotation depends on a server of the role.
func (e *expected) secretsOf(r *role) []string {
	names := []string{r.ca}
	for _, l := range r.leaves {
		names = append(names, l.name)
	}
	switch r.part {
	case Kubelet:
		names = append(names, e.kubeletCAs()...)
	case APIServer:
		names = append(names, controlplane.ServiceAccountKey, controlplane.StaticTokens, controlplane.EncryptionKey)
	}
	if r.clients != nil {
		names = append(names, r.clients.secrets...)
	}
	return e.withInputs(names...)
}

// kubeletCAs returns the CAs that a kubelet may trust or have a certificate from.
func (e *expected) kubeletCAs() []string {
	further := slices.DeleteFunc([]string{controlplane.ClientCA, controlplane.KubeletCA}, func(name string) bool { return !e.has(name) })
	return e.withInputs(append(further, controlplane.CA)...)
}

// formerSigners returns the CAs that have left the set, and sign in the place of this one until the switch.
func (e *expected) formerSigners(ca string) []string {
	awaitsSwitch := slices.ContainsFunc(e.result.Steps, func(step secretsmanager.Step) bool {
		return step.FormerCA != "" && step.Phase == secretsmanager.PhaseTrust
	})
	if !awaitsSwitch {
		return nil
	}
	return slices.DeleteFunc(e.withInputs(ca), e.has)
}

// serverName returns the name to ask a server for. An address such as a pod's is in no certificate.
func (r *role) serverName(address string) string {
	if r.part == APIServer && r.leavesFor(address) == 0 {
		return "kubernetes.default.svc"
	}
	return hostOf(address)
}

// leavesFor counts the certificates of the role that name an address. A machine's own address is in one.
func (r *role) leavesFor(address string) (count int) {
	for _, l := range r.leaves {
		if l.cert.VerifyHostname(hostOf(address)) == nil {
			count++
		}
	}
	return count
}

// hostOf takes an address in normal form.
func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// askServer returns what a handshake shows, and whether there was one.
func (p *prober) askServer(ctx context.Context, r *role, address string) (_ []Finding, answered bool) {
	part := Finding{Part: r.part, Name: address}
	h, err := p.shakeHands(ctx, address, r.serverName(address))
	if err != nil {
		return []Finding{part.about(Presents, p.secretsOf(r)...).unproven("it gave no TLS handshake: "+cause(err), cureUnreached)}, false
	}
	findings := []Finding{p.judgeChain(part, r, h.chain)}
	switch {
	case r.clients == nil:
		if named := p.casAmong(h.clientCAs); named != nil {
			findings = append(findings, part.about(Accepts, p.withInputs(named...)...).
				unseen(fmt.Sprintf("it accepts clients of %q, and has no ClientCA to compare that with", named), "set its ClientCA"))
		}
	case len(h.clientCAs) == 0:
		findings = append(findings, part.about(Accepts, r.clients.secrets...).
			unseen("it names no CA for its clients", "start it with a client CA file, or vouch that it needs none"))
	default:
		findings = append(findings, p.judgeTrust(part, r.clients, h.clientCAs, r.cure)...)
	}
	return findings, true
}

// casAmong returns the stored CAs of which a generation has one of the subjects, sorted.
func (e *expected) casAmong(subjects [][]byte) (names []string) {
	for name, ca := range e.cas {
		if slices.ContainsFunc(ca.bundle, func(cert *x509.Certificate) bool { return hasSubject(subjects, cert) }) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// judgeChain judges a server by the signer of its leaf. A cross certificate that follows plays no part.
func (p *prober) judgeChain(part Finding, r *role, chain []*x509.Certificate) Finding {
	presented := chain[0]
	ca := p.cas[r.ca]
	var stored *leaf
	for _, l := range r.leaves {
		if !sameServer(l.cert, presented) {
			continue
		}
		p.seen.Store(l.name, true)
		if stored == nil || l.cert.Equal(presented) {
			stored, ca = l, l.issuer
		}
	}
	if r.ca == controlplane.KubeletCA && p.issuerOf(presented, []string{r.ca}) == nil {
		// With OpenShift's identities, the CA of the API server's clients signs for kubelets.
		ca = cmp.Or(p.issuerOf(presented, []string{controlplane.ClientCA}), ca)
	}
	if r.part == Kubelet {
		ca = cmp.Or(p.issuerOf(presented, p.formerSigners(r.ca)), ca)
	}

	f := part.about(Presents, p.secretsOf(r)...)
	switch {
	case ca == nil:
		return f.lacking(r.ca)
	case r.part == Kubelet && p.signedOutside(chain):
		return f.current("its certificate depends on no CA of the set")
	case stored != nil:
		f.Secrets = p.withInputs(stored.name)
	default:
		f.Secrets = p.withInputs(ca.name)
	}
	if fault := p.chainFault(chain, ca); fault != "" {
		return f.behind(fault, r.cure)
	}
	if stored != nil && !stored.cert.Equal(presented) {
		// No rotation of a CA needs to wait for this.
		return f.about(Presents, stored.name).behind(fmt.Sprintf("it has another certificate than the stored %q", stored.name), r.cure)
	}
	return f.current(fmt.Sprintf("its certificate is from the present key of %q", ca.name))
}

// chainFault says how a chain is not from the keys that sign now, or returns "".
func (p *prober) chainFault(chain []*x509.Certificate, ca *authority) string {
	if time.Now().After(chain[0].NotAfter) {
		return "its certificate expired at " + chain[0].NotAfter.UTC().Format(time.RFC3339)
	}
	for cert := chain[0]; ca != nil; ca = p.parentOf(ca) {
		if !signedBy(cert, ca.signer) {
			return fmt.Sprintf("it presents a certificate from %.200q, and not from the present key of %q", cert.Issuer, ca.name)
		}
		// An intermediate keeps its key when its parent switches, so only its own certificate tells.
		i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, ca.signer.RawSubject) })
		if i < 0 {
			break
		}
		cert = chain[i]
	}
	return ""
}

// signedOutside reports whether a leaf is from one of ForeignCAs, or from a root that the server
// sends along, as a kubelet does that signs its own.
func (p *prober) signedOutside(chain []*x509.Certificate) bool {
	last := chain[len(chain)-1]
	selfSigned := bytes.Equal(last.RawIssuer, last.RawSubject) && !p.knownSubjects[string(last.RawSubject)]
	return selfSigned || slices.ContainsFunc(p.ForeignCAs, func(ca *x509.Certificate) bool { return signedBy(last, ca) })
}

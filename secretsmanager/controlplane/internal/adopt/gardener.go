package adopt

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// Gardener returns the source for the Secrets of a Gardener control plane.
func Gardener(secrets []corev1.Secret) (Source, error) {
	list, err := secretsOf(secrets, func(s *corev1.Secret) bool {
		ofGardenlet := s.Labels["managed-by"] == "secrets-manager" && s.Labels["manager-identity"] == "gardenlet"
		return ofGardenlet || s.Labels["role"] == gardenerEncryptionRole
	})
	if err != nil {
		return Source{}, err
	}
	byName := map[string][]*corev1.Secret{}
	for _, name := range slices.Sorted(maps.Keys(list)) {
		logical := cmp.Or(list[name].Labels["name"], gardenerEncryptionRole)
		byName[logical] = append(byName[logical], list[name])
	}
	return Source{
		configFunc: "ConfigFromGardener",
		outline:    gardenerSet{&adopter{}, byName}.outline(list.namespace()),
		read:       func(a *adopter, encryption secretsmanager.Material) { gardenerSet{a, byName}.read(encryption) },
	}, nil
}

func (g gardenerSet) read(encryption secretsmanager.Material) {
	g.takeCAs()

	const signingKey = "service-account-key"
	g.require(declare.ServiceAccountKey, labelled(signingKey), g.switched(signingKey, func(s *corev1.Secret) secretsmanager.Material {
		return secretsmanager.Material{secretsmanager.DataSigningKey: s.Data["id_rsa"]}
	}))
	g.place(declare.SSHKeyPair, g.switched("ssh-keypair", func(s *corev1.Secret) secretsmanager.Material {
		return secretsmanager.Material{corev1.SSHAuthPrivateKey: s.Data["id_rsa"], secretsmanager.DataAuthorizedKeys: s.Data["id_rsa.pub"]}
	}))
	g.place(declare.EncryptionKey, g.encryptionKey(encryption))

	// Gardener replaces these with no overlap.
	if s := g.newest("kube-apiserver-static-token", 1); s != nil {
		g.tokens(secretNamed(s[0].Name), s[0].Data[secretsmanager.DataStaticTokens])
	}
	for _, other := range [][2]string{{declare.UsersLogin, "observability-ingress-users"}, {declare.VPNTLSAuth, "vpn-seed-server-tlsauth"}} {
		if s := g.newest(other[1], 1); s != nil {
			g.offer(other[0], finding(secretNamed(s[0].Name), s[0].Data))
		}
	}
	g.noteLeaves()
}

// gardenerSet has Gardener's Secrets by their label "name". Their own names have hashes.
type gardenerSet struct {
	*adopter
	byName map[string][]*corev1.Secret
}

func labelled(name string) string { return "a Secret of the gardenlet with the label name=" + name }

// newest returns up to n generations, the current one first. Gardener trusts no more than two.
func (g gardenerSet) newest(name string, n int) []*corev1.Secret {
	// The label comes first, since a restore gives every Secret a new creation time.
	rotated := func(s *corev1.Secret) int64 {
		at, _ := strconv.ParseInt(s.Labels["last-rotation-initiation-time"], 10, 64) // empty before any rotation
		return at
	}
	order := func(a, b *corev1.Secret) int {
		return cmp.Or(cmp.Compare(rotated(b), rotated(a)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	}
	all := g.byName[name]
	slices.SortStableFunc(all, order)
	for i := 1; i <= n && i < len(all); i++ {
		if order(all[i-1], all[i]) == 0 && !maps.EqualFunc(all[i-1].Data, all[i].Data, bytes.Equal) {
			g.refuse("Secrets %q and %q are equally new: leave out the one that is not in use", all[i-1].Name, all[i].Name)
		}
	}
	return all[:min(n, len(all))]
}

// switched returns a root whose new generation is in use, and whose old one is still accepted.
func (g gardenerSet) switched(name string, data func(*corev1.Secret) secretsmanager.Material) *found {
	generations := g.newest(name, 2)
	if generations == nil {
		return nil
	}
	f := finding(secretNamed(generations[0].Name), data(generations[0]))
	for _, old := range generations[1:] {
		f.origin += " with " + secretNamed(old.Name)
		f.Previous = append(f.Previous, data(old))
	}
	return f
}

// unswitch makes the old generation the one in use.
func (f *found) unswitch() { f.Data, f.Next, f.Previous = f.Previous[0], f.Data, nil }

func (g gardenerSet) takeCAs() {
	roles := map[string]string{
		"ca": declare.CA, "ca-client": declare.ClientCA, "ca-front-proxy": declare.FrontProxyCA, "ca-etcd": declare.EtcdCA, "ca-etcd-peer": declare.EtcdPeerCA,
		"ca-kubelet": declare.KubeletCA, "ca-metrics-server": declare.MetricsServerCA, "ca-vpn": declare.VPNCA,
	}
	names := slices.Collect(maps.Keys(roles))
	for name, secrets := range g.byName {
		if s := secrets[0]; s.Data[secretsmanager.DataCAKey] != nil {
			names = append(names, name)
		} else if s.Labels["bundle-for"] != "" && s.Data[secretsmanager.DataBundle] != nil {
			names = append(names, s.Labels["bundle-for"])
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		f, role := g.authority(name), roles[name]
		switch {
		case role == declare.CA || role == declare.FrontProxyCA || role == declare.EtcdCA || f == nil && g.byName[name+"-bundle"] != nil:
			g.require(cmp.Or(role, name), labelled(name), f)
		case role == "":
			g.keep(name, f, false)
		case role == declare.KubeletCA && f == nil && g.byName["kube-apiserver-kubelet"] == nil:
			g.taken[role] = nil // a cluster without workers has no kubelets to cut off
		default:
			g.place(role, f)
		}
	}
}

func (g gardenerSet) authority(name string) *found {
	f := g.switched(name, func(s *corev1.Secret) secretsmanager.Material {
		if len(s.Data[secretsmanager.DataCAKey]) == 0 {
			g.refuse("%s has no %s", secretNamed(s.Name), secretsmanager.DataCAKey)
		}
		return foundCA("", s.Data[secretsmanager.DataCACert], s.Data[secretsmanager.DataCAKey]).Data
	})
	if f == nil || f.Previous == nil || g.signsAtOnce(name, f.Previous[0][secretsmanager.DataCACert]) {
		return f
	}
	// The old generation signs the servers, or the kubelets' client, until the rotation completes and
	// the bundle drops it.
	current, err := pki.ParseCertificates(f.Data[secretsmanager.DataCACert])
	completing := err == nil && slices.ContainsFunc(g.byName[name+"-bundle"], func(s *corev1.Secret) bool {
		bundle, _ := pki.ParseCertificates(s.Data[secretsmanager.DataBundle])
		return len(bundle) == 1 && bundle[0].Equal(current[0])
	})
	if !completing {
		f.unswitch()
	}
	return f
}

// signsAtOnce reports whether the new generation of a CA signs before its rotation completes.
func (g gardenerSet) signsAtOnce(name string, old []byte) bool {
	switch name {
	case "ca-client", "ca-front-proxy", "ca-metrics-server":
		return true
	case "ca-etcd-peer":
		// Gardener first rolls the bundle out to etcd's members, which keep their old certificates meanwhile.
		return !slices.ContainsFunc(g.leavesOf(declare.EtcdPeer), func(s *corev1.Secret) bool {
			return machine.IssuedUnder(old, machine.ChainIn(s.Data[corev1.TLSCertKey]))
		})
	}
	return false
}

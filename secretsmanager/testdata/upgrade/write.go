// This program writes the samples that upgrade_test.go opens. Run it in a checkout of the release
// whose stores are to be kept as samples, and name the directory for them:
//
//	go run write.go first-version
//
// The samples' keys guard nothing.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

const day = 24 * time.Hour

// specs must stay the same as upgradeSpecs in upgrade_test.go.
func specs() []sm.Spec {
	random := func(context.Context, sm.CustomInput) (sm.Material, error) {
		return sm.Material{"value": []byte(rand.Text())}, nil
	}
	return []sm.Spec{
		sm.CASpec{Name: "ca"},
		sm.CASpec{Name: "sub", Parent: "ca"},
		sm.BundleSpec{Name: "clients", CAs: []string{"ca", "sub"}},
		sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"api.example.com", "172.31.0.1", "2001:db8:2::1"}},
		sm.CertificateSpec{Name: "client", CA: "sub", CommonName: "client"},
		sm.KubeconfigSpec{Name: "admin", CA: "ca", Server: "api.example.com", CommonName: "admin", Organizations: []string{"admins"}},
		sm.KubeconfigSpec{Name: "user", CA: "ca", Server: "api.example.com", Tokens: "tokens", TokenUser: "user", BasicAuth: "password"},
		sm.TokenSpec{Name: "probe", Tokens: "tokens", User: "probe", CA: "ca"},
		sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "user", Groups: []string{"a", "b"}}, {Name: "probe"}}},
		sm.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256},
		sm.SSHKeySpec{Name: "ssh"},
		sm.EncryptionKeySpec{Name: "encryption"},
		sm.BasicAuthSpec{Name: "password"},
		sm.TLSAuthSpec{Name: "tlsauth"},
		sm.CustomSpec{Name: "cookie", Needs: []string{"ca-bundle"}, Validity: 30 * day, Generate: random},
		sm.CustomSpec{Name: "seed", Root: true, Generate: random},
	}
}

type set struct {
	store, target sm.Store
	clock         *clocktesting.FakePassiveClock
	manager       *sm.Manager
}

func newSet() *set {
	s := &set{store: sm.NewMemoryStore(), target: sm.NewMemoryStore()}
	s.clock = clocktesting.NewFakePassiveClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	s.manager = must(sm.New(s.store, sm.WithClock(s.clock)))
	return s
}

func (s *set) generateAfter(d time.Duration) *sm.Result {
	s.clock.SetTime(s.clock.Now().Add(d))
	return must(s.manager.Generate(context.Background(), specs()...))
}

func (s *set) rotate(phases ...sm.Phase) *set {
	for _, phase := range phases {
		s.generateAfter(time.Hour)
		names := []string{"ca", "sub", "signing", "ssh", "encryption", "tokens"}
		must(s.manager.Rotate(context.Background(), sm.Rotation{ID: "spring", Names: names, To: phase, Rewritten: true}, specs()...))
	}
	return s
}

// age lets the clock rotate the CA.
func (s *set) age(steps ...time.Duration) *set {
	s.generateAfter(0)
	for _, step := range steps {
		s.generateAfter(step)
	}
	return s
}

// adopt takes in a CA and a service-account key whose files each have one more entry.
func (s *set) adopt() *set {
	ca := must(pki.NewCA(pki.CARequest{CommonName: "kubernetes", Now: s.clock.Now()}))
	other := must(pki.NewCA(pki.CARequest{CommonName: "other", Now: s.clock.Now()}))
	key, otherKey := must(pki.GenerateKey(pki.ECDSAP256)), must(pki.GenerateKey(pki.ECDSAP256))
	must(s.manager.Adopt(context.Background(),
		sm.Adoption{Spec: sm.CASpec{Name: "ca"}, Data: sm.Material{"ca.crt": slices.Concat(ca.CertPEM(), other.CertPEM()), "ca.key": must(ca.KeyPEM())}},
		sm.Adoption{Spec: sm.SigningKeySpec{Name: "signing"}, Data: sm.Material{
			"signing.key": must(pki.EncodePrivateKey(key)),
			"signing.pub": slices.Concat(must(pki.EncodePublicKey(key.Public())), must(pki.EncodePublicKey(otherKey.Public()))),
		}},
	))
	return s
}

func (s *set) write(name string) {
	result := s.generateAfter(0)
	must(must(publish.New("sample", s.manager, s.target)).Publish(context.Background(), result,
		publish.Copy{From: "ca", Rename: map[string]string{"ca.key": "ca.key"}},
		publish.Copy{From: "ca-bundle", Immutable: true},
		publish.Copy{Name: "server-tls", From: "server", Type: corev1.SecretTypeTLS, ChecksumAnnotation: "checksum/data"},
		publish.Copy{From: "signing", Rename: map[string]string{"signing.key": "sa.key", "signing.pub": "sa.pub"}},
		publish.Copy{From: "encryption"},
		publish.Copy{From: "ssh"},
		publish.Copy{Name: "cloud", Data: sm.Material{"user": []byte("demo")}},
	))
	checksums := map[string]string{}
	for _, step := range result.Steps {
		checksums[step.Name] = result.Checksum(step.Name)
	}
	var file bytes.Buffer
	zip := must(gzip.NewWriterLevel(&file, gzip.BestCompression))
	check(json.NewEncoder(zip).Encode(map[string]any{
		"now": s.clock.Now(), "checksums": checksums, "records": asText(s.store, sm.DefaultIdentity), "copies": asText(s.target, "copy.sample"),
	}))
	check(zip.Close())
	check(os.MkdirAll(os.Args[1], 0o755))
	check(os.WriteFile(filepath.Join(os.Args[1], name+".json.gz"), file.Bytes(), 0o644))
}

// asText lists Secrets with their data as text, which is easier to read and compresses better.
func asText(store sm.Store, identity string) (secrets []*corev1.Secret) {
	for _, stored := range must(store.List(context.Background(), identity)) {
		secret := stored.DeepCopy()
		secret.Data, secret.StringData = nil, map[string]string{}
		for key, value := range stored.Data {
			secret.StringData[key] = string(value)
		}
		secrets = append(secrets, secret)
	}
	return secrets
}

func main() {
	newSet().write("stable")
	newSet().rotate(sm.PhaseTrust).write("trust")
	newSet().rotate(sm.PhaseTrust, sm.PhaseSwitch).write("switch")
	newSet().rotate(sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone).write("done")
	newSet().rotate(sm.PhaseTrust, sm.PhaseAborted).write("aborted")
	newSet().age(2930 * day).write("automatic-trust")
	newSet().age(2930*day, 370*day).write("automatic-switch")
	newSet().adopt().write("adopted")
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

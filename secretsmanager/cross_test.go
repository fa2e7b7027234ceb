package secretsmanager_test

import (
	"crypto"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

func crossSpecs(ca sm.CASpec) []sm.Spec {
	return []sm.Spec{ca, sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"a.example"}}}
}

func TestVerifierThatMissedTrustAcceptsLeavesUntilDone(t *testing.T) {
	for _, names := range [][]string{{"ca"}, {"sub"}, {"ca", "sub"}} {
		r, before := generated(t, everyKind()...)
		r.phase("one", sm.PhaseTrust, names...)
		switched := r.phase("one", sm.PhaseSwitch, names...)
		done := r.phase("one", sm.PhaseDone, names...)
		for _, pair := range [][2]string{{"server", "ca-bundle"}, {"admin", "ca-bundle"}, {"client", "ca-bundle"}, {"client", "sub-bundle"}} {
			for _, verifier := range []*sm.Result{before, switched, done} {
				require.NoError(t, verifies(switched.Data(pair[0]), verifier.Data(pair[1])["ca.crt"], epoch()), "%v %v", names, pair)
			}
			assert.Equal(t, switched.Data(pair[0])["tls.key"], done.Data(pair[0])["tls.key"], "done issues nothing")
		}
		assert.Len(t, certsOf(t, switched.Data(names[0])["ca.crt"]), 1, "the controller manager takes one certificate")
		assert.Len(t, certsOf(t, switched.Data(names[0])["bundle.crt"]), 2)
		assert.Len(t, certsOf(t, done.Data("client")["tls.crt"]), 2)
		assert.NotContains(t, done.Data(names[0]), sm.DataCross)
	}
}

func TestClockCrossSignsToo(t *testing.T) {
	r, before := generated(t, crossSpecs(sm.CASpec{Name: "ca", Validity: 100 * day})...)
	r.advance(80 * day)
	r.generate()
	r.advance(10 * day)
	res := r.generate()
	require.Equal(t, sm.PhaseSwitch, res.Step("ca").Phase)
	require.NoError(t, verifies(res.Data("server"), before.Data("ca-bundle")["ca.crt"], r.clock.Now()))
}

func TestNoCrossCertificateAfterALeakOrWhereTheOldCAMayNotSign(t *testing.T) {
	for _, spec := range []sm.CASpec{{Name: "ca", MaxPathLen: new(0)}, {Name: "ca", SkipCrossSigning: true}} {
		r, _ := generated(t, crossSpecs(spec)...)
		r.phase("one", sm.PhaseTrust, "ca")
		assert.Len(t, certsOf(t, r.phase("one", sm.PhaseSwitch, "ca").Data("server")["tls.crt"]), 1)
	}
	r, before := generated(t, crossSpecs(sm.CASpec{Name: "ca"})...)
	r.phase("one", sm.PhaseTrust, "ca")
	r.phase("one", sm.PhaseSwitch, "ca")
	res := r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	assert.Len(t, certsOf(t, res.Data("server")["tls.crt"]), 1)
	assert.Error(t, verifies(res.Data("server"), before.Data("ca-bundle")["ca.crt"], epoch()))
}

// flakySigner is an external key whose service can be down.
type flakySigner struct {
	crypto.Signer
	down bool
}

func (s *flakySigner) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if s.down {
		return nil, errors.New("the KMS is down")
	}
	return s.Signer.Sign(random, digest, opts)
}

func TestOutageOfTheOldSignerFailsTheSwitchInsteadOfSkippingTheCrossCertificate(t *testing.T) {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	signer := &flakySigner{Signer: key}
	old, err := pki.NewCA(pki.CARequest{CommonName: "old", Signer: signer, Now: epoch()})
	require.NoError(t, err)
	r := newRig(t, crossSpecs(sm.CASpec{Name: "ca"})...)
	r.opts = []sm.Option{sm.WithSigners(signer)}
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Material{"ca.crt": old.CertPEM()}})
	r.generate()
	_, successor := generated(t, sm.CASpec{Name: "ca"})
	r.rotate(sm.Rotation{ID: "one", Names: []string{"ca"}, To: sm.PhaseTrust, Successors: map[string]sm.Material{"ca": successor.Data("ca")}})

	signer.down = true
	_, err = r.tryRotate(sm.Rotation{ID: "one", Names: []string{"ca"}, To: sm.PhaseSwitch})
	require.ErrorContains(t, err, "the KMS is down")
	signer.down = false
	require.NoError(t, verifies(r.phase("one", sm.PhaseSwitch, "ca").Data("server"), old.CertPEM(), epoch()))
}

func TestOpenSSLAcceptsCrossSignedChainsStrictly(t *testing.T) {
	openssl := testenv.Program(t, "openssl")
	for _, key := range []pki.KeyAlgorithm{pki.ECDSAP256, pki.RSA2048} {
		r, before := generated(t, replacing(everyKind(), sm.CASpec{Name: "ca", Key: key})...)
		trust := r.phase("one", sm.PhaseTrust, "ca", "sub")
		switched := r.phase("one", sm.PhaseSwitch, "ca", "sub")
		done := r.phase("one", sm.PhaseDone, "ca", "sub")
		verify := func(verifier, presenter *sm.Result, leaf string) error {
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(dir+"/ca.crt", verifier.Data("ca-bundle")["ca.crt"], 0o600))
			require.NoError(t, os.WriteFile(dir+"/tls.crt", presenter.Data(leaf)["tls.crt"], 0o600))
			out, err := exec.CommandContext(t.Context(), openssl, "verify", "-x509_strict", "-no-CApath", "-attime", strconv.FormatInt(epoch().Unix(), 10),
				"-CAfile", dir+"/ca.crt", "-untrusted", dir+"/tls.crt", dir+"/tls.crt").CombinedOutput()
			if err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		}
		for _, leaf := range []string{"server", "client"} {
			for _, verifier := range []*sm.Result{before, trust, switched, done} {
				require.NoError(t, verify(verifier, switched, leaf), leaf)
			}
			require.Error(t, verify(before, done, leaf), leaf)
		}
	}
}

package secretsmanager_test

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// upgradeSample is a store and its published copies, as testdata/upgrade/write.go left them.
type upgradeSample struct {
	Now             time.Time
	Checksums       map[string]string
	Records, Copies []*corev1.Secret
}

// upgradeSpecs are those that the samples were written with.
func upgradeSpecs() []sm.Spec {
	random := func(context.Context, sm.CustomInput) (sm.Material, error) {
		return sm.Material{"value": []byte(rand.Text())}, nil
	}
	return append(everyKind(),
		sm.CustomSpec{Name: "cookie", Needs: []string{"ca-bundle"}, Validity: 30 * day, Generate: random},
		sm.CustomSpec{Name: "seed", Root: true, Generate: random},
	)
}

// upgraded is a sample, opened by this release.
type upgraded struct {
	*rig
	sample upgradeSample
	target sm.Store
}

func openUpgradeSample(t *testing.T, name string) *upgraded {
	file, err := os.Open("testdata/upgrade/" + name + ".json.gz")
	require.NoError(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(t, err)
	u := &upgraded{rig: newRig(t, upgradeSpecs()...), target: sm.NewMemoryStore()}
	require.NoError(t, json.NewDecoder(text).Decode(&u.sample))
	u.clock.SetTime(u.sample.Now)
	for store, secrets := range map[sm.Store][]*corev1.Secret{u.inner: u.sample.Records, u.target: u.sample.Copies} {
		for _, secret := range secrets {
			secret.Data = map[string][]byte{}
			for key, value := range secret.StringData {
				secret.Data[key] = []byte(value)
			}
			secret.StringData = nil
			_, err := store.Create(t.Context(), secret)
			require.NoError(t, err)
		}
	}
	return u
}

// publish publishes and prunes the copies that the samples were written with.
func (u *upgraded) publish(result *sm.Result) *publish.Publication {
	publisher, err := publish.New("sample", u.manager(), u.target)
	require.NoError(u.t, err)
	publication, err := publisher.Publish(u.t.Context(), result,
		publish.Copy{From: "ca", Rename: map[string]string{"ca.key": "ca.key"}},
		publish.Copy{From: "ca-bundle", Immutable: true},
		publish.Copy{Name: "server-tls", From: "server", Type: corev1.SecretTypeTLS, ChecksumAnnotation: "checksum/data"},
		publish.Copy{From: "signing", Rename: map[string]string{"signing.key": "sa.key", "signing.pub": "sa.pub"}},
		publish.Copy{From: "encryption"},
		publish.Copy{From: "ssh"},
		publish.Copy{Name: "cloud", Data: sm.Material{"user": []byte("demo")}},
	)
	require.NoError(u.t, err)
	_, err = publication.Prune(u.t.Context(), publish.UsedBy())
	require.NoError(u.t, err)
	return publication
}

// requireUnchanged checks that every key, and all that consumers read, is as the sample has it.
func (u *upgraded) requireUnchanged(result *sm.Result) {
	assert.Empty(u.t, result.Changed())
	for name, checksum := range u.sample.Checksums {
		assert.Equal(u.t, checksum, result.Checksum(name), name)
	}
	for _, record := range u.sample.Records {
		stored := u.raw(record.Name)
		for key, value := range record.Data {
			if !strings.HasPrefix(key, "planekeys.") || strings.HasPrefix(key, "planekeys.gen-") {
				assert.Equal(u.t, value, stored.Data[key], "%s %s", record.Name, key)
			}
		}
	}
	u.publish(result)
	for _, published := range u.sample.Copies {
		stored, err := u.target.Get(u.t.Context(), published.Name)
		require.NoError(u.t, err)
		assert.Equal(u.t, published.Data, stored.Data, published.Name)
		assert.Equal(u.t, published.Type, stored.Type, published.Name)
	}
}

func TestStoresOfTheFirstVersionOpenWholeAndGoOn(t *testing.T) {
	whole := []sm.Phase{sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone}
	for name, c := range map[string]struct {
		phase sm.Phase   // of the CA in the sample
		id    string     // under which the rotation goes on
		rest  []sm.Phase // that are left to ask for
		names []string
	}{
		"stable":           {"", "autumn", whole, phased()},
		"trust":            {sm.PhaseTrust, "spring", whole[1:], phased()},
		"switch":           {sm.PhaseSwitch, "spring", whole[2:], phased()},
		"done":             {"", "autumn", whole, phased()},
		"aborted":          {"", "autumn", whole, phased()},
		"automatic-trust":  {sm.PhaseTrust, "autumn", whole, []string{"ca"}},
		"automatic-switch": {sm.PhaseSwitch, "autumn", whole[1:], []string{"ca"}},
	} {
		t.Run(name, func(t *testing.T) {
			u := openUpgradeSample(t, "first-version/"+name)
			last := u.open()
			assert.Equal(t, c.phase, last.Step("ca").Phase)
			before := last
			for _, phase := range c.rest {
				next := u.phase(c.id, phase, c.names...)
				requireCompatible(t, last, next, u.clock.Now())
				u.publish(next)
				last = next
			}
			assert.Len(t, certsOf(t, last.Data("ca-bundle")["ca.crt"]), 1)
			assert.Equal(t, c.phase == sm.PhaseSwitch, string(before.Data("ca")["ca.key"]) == string(last.Data("ca")["ca.key"]))
		})
	}
}

// open makes the first calls after the upgrade.
func (u *upgraded) open() *sm.Result {
	inventory, err := u.manager().Status(u.t.Context())
	require.NoError(u.t, err)
	assert.Len(u.t, inventory, len(u.sample.Checksums))
	for _, status := range inventory {
		require.NoError(u.t, status.Err)
		_, err := u.manager().Get(u.t.Context(), status.Name)
		require.NoError(u.t, err)
	}
	result := u.generate()
	u.requireUnchanged(result)
	return result
}

func TestFurtherEntriesAdoptedByTheFirstVersionStayTrusted(t *testing.T) {
	u := openUpgradeSample(t, "first-version/adopted")
	last := u.open()
	assert.Len(t, certsOf(t, last.Data("ca-bundle")["ca.crt"]), 2)
	assert.Equal(t, 2, strings.Count(string(last.Data("signing")["signing.pub"]), "BEGIN"))
	before := last
	for _, phase := range phases() {
		next := u.phase("autumn", phase, "ca", "signing")
		requireCompatible(t, last, next, u.clock.Now())
		u.publish(next)
		last = next
	}
	for name, key := range map[string]string{"ca": "ca.key", "signing": "signing.key"} {
		assert.NotEqual(t, before.Data(name)[key], last.Data(name)[key], "the rotation of %s kept its key", name)
	}
}

func TestRotationsThatTheFirstVersionEndedAreRemembered(t *testing.T) {
	for name, ended := range map[string]sm.Phase{"done": sm.PhaseDone, "aborted": sm.PhaseAborted} {
		u := openUpgradeSample(t, "first-version/"+name)
		u.requireUnchanged(u.phase("spring", ended, phased()...))
	}
	retired, err := sm.Retired(openUpgradeSample(t, "first-version/done").generate().Secret("encryption"))
	require.NoError(t, err)
	assert.Len(t, retired, 1)
}

func TestLossIsNoticedInAStoreOfTheFirstVersion(t *testing.T) {
	for _, name := range []string{"ca", "signing", "ssh", "encryption", "seed"} {
		u := openUpgradeSample(t, "first-version/trust")
		u.remove(name)
		_, err := u.try()
		requireRootError(t, err, name, sm.ReasonLost)
	}
}

func TestStoresOfFormat2OpenWholeAndGoOn(t *testing.T) {
	for name, next := range map[string]sm.Rotation{
		"adopted": {ID: "autumn", To: sm.PhaseTrust},
		"switch":  {ID: "spring", To: sm.PhaseDone},
		"done":    {ID: "autumn", To: sm.PhaseTrust},
	} {
		u := openUpgradeSample(t, "format-2/"+name)
		before := u.open()
		requireCompatible(t, before, u.phase(next.ID, next.To, phased()...), u.clock.Now())
	}
}

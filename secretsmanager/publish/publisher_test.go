package publish_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/publish"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func TestAnUnchangedPublicationCostsOneList(t *testing.T) {
	for _, like := range []publish.Copy{{}, {Immutable: true, ChecksumAnnotation: "checksum/data"}} {
		dir, err := dirstore.New(t.TempDir())
		require.NoError(t, err)
		for _, target := range []secretsmanager.Store{secretsmanager.NewMemoryStore(), dir} {
			w := worldOn(t, target)
			w.publish(w.all(like)...)
			w.rotate("1", secretsmanager.PhaseTrust, "ca")
			w.prune(w.publish(w.all(like)...), nil)
			w.settled(w.all(like)...)
		}
	}
}

func TestFromTheStoreWithNoResult(t *testing.T) {
	w := newWorld(t)
	publisher, err := publish.New("test", w.source, w.target)
	require.NoError(t, err)
	for _, want := range []secretsmanager.Action{secretsmanager.ActionCreate, secretsmanager.ActionKeep} {
		publication, err := publisher.Publish(t.Context(), nil, publish.Copy{From: "web"})
		require.NoError(t, err)
		assert.Equal(t, publish.Entry{Name: "web", Object: "web", Checksum: w.result.Checksum("web"), Action: want}, publication.Entry("web"))
	}

	good, damaged := w.data("web"), w.result.Secret("web")
	damaged.Data["tls.crt"] = []byte("garbage")
	_, err = w.source.Update(t.Context(), damaged)
	require.NoError(t, err)
	_, err = publisher.Publish(t.Context(), nil, publish.Copy{From: "web"})
	require.ErrorAs(t, err, new(*secretsmanager.DamagedError))
	assert.Equal(t, good, w.data("web"))
}

func TestAMissingSourceIsAnErrorAndStopsPruning(t *testing.T) {
	w := newWorld(t)
	w.publish(w.all(publish.Copy{})...)
	require.NoError(t, w.source.Delete(t.Context(), w.result.Secret("ssh")))
	failed, err := w.manager.Generate(t.Context(), w.specs...)
	require.ErrorAs(t, err, new(*secretsmanager.RootError))
	w.result = failed
	copies := w.all(publish.Copy{})
	for _, result := range []*secretsmanager.Result{failed, nil} {
		publication, err := w.publisher.Publish(t.Context(), result, copies...)
		require.ErrorIs(t, err, secretsmanager.ErrNotFound)
		require.ErrorContains(t, publication.Entry("ssh").Err, `"ssh"`)
		_, err = publication.Prune(t.Context(), publish.UsedBy())
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
	}
	assert.NotEmpty(t, w.data("ssh"))
}

func TestAForeignSecretIsNeverOverwritten(t *testing.T) {
	identity := func(value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: "web", Labels: map[string]string{secretsmanager.IdentityLabel: value}}
	}
	for name, foreign := range map[string]func(*world) *corev1.Secret{
		"no labels":           func(*world) *corev1.Secret { return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "web"}} },
		"another publisher's": func(*world) *corev1.Secret { return &corev1.Secret{ObjectMeta: identity("copy.other")} },
		"a manager's":         func(w *world) *corev1.Secret { return w.result.Secret("web") },
		"a manager's with our label": func(w *world) *corev1.Secret {
			return &corev1.Secret{ObjectMeta: identity("copy.test"), Data: w.result.Secret("web").Data}
		},
		"a duplicate of ours": func(w *world) *corev1.Secret {
			w.publish(publish.Copy{From: "ssh"})
			duplicate := w.get("ssh")
			duplicate.Name = "web"
			return duplicate
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			before := w.put(foreign(w))
			_, err := w.try(publish.Copy{From: "web"})
			require.ErrorIs(t, err, secretsmanager.ErrNotOwned)
			w.prune(w.publish(publish.Copy{From: "sa"}), publish.UsedBy())
			_, err = w.publisher.Withdraw(t.Context(), publish.UsedBy())
			require.NoError(t, err)
			assert.Equal(t, before, w.get("web"))
		})
	}
}

func TestAManagerAndAPublisherShareAStore(t *testing.T) {
	w := newWorld(t)
	w.target = w.source
	var err error
	w.publisher, err = publish.New(secretsmanager.DefaultIdentity, w.manager, w.source)
	require.NoError(t, err)
	w.publish(publish.Copy{Name: "web-tls", From: "web"})
	plan, err := w.manager.Cleanup(t.Context(), w.specs)
	require.NoError(t, err)
	assert.Empty(t, plan.Steps)
	_, err = secretsmanager.New(w.source, secretsmanager.WithIdentity(w.get("web-tls").Labels[secretsmanager.IdentityLabel]))
	require.Error(t, err, "no manager can have a publisher's identity")

	deleted, err := w.publisher.Withdraw(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"web-tls"}, deleted)
}

func TestCopiesHeal(t *testing.T) {
	for name, damage := range map[string]func(*corev1.Secret){
		"data":        func(s *corev1.Secret) { s.Data["tls.crt"] = nil; delete(s.Data, "tls.key") },
		"labels":      func(s *corev1.Secret) { s.Labels = nil },
		"annotations": func(s *corev1.Secret) { s.Annotations, s.Data["tls.crt"] = nil, nil },
		"record":      func(s *corev1.Secret) { s.Annotations["planekeys.dev/copy"] = "{" },
	} {
		t.Run(name, func(t *testing.T) {
			w, c := newWorld(t), publish.Copy{From: "web", Labels: map[string]string{"a": "b"}}
			w.publish(c)
			want := w.get("web")
			w.edit("web", damage)
			assert.Equal(t, secretsmanager.ActionUpdate, w.publish(c).Entry("web").Action)
			got := w.get("web")
			got.ResourceVersion = want.ResourceVersion
			assert.Equal(t, want, got)
		})
	}
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	w.publish(publish.Copy{From: "web"})
	w.edit("web", func(s *corev1.Secret) { s.Annotations["planekeys.dev/copy"] = `{"format":2,"keys":{}}` })
	_, err := w.try(publish.Copy{From: "web"})
	require.ErrorIs(t, err, secretsmanager.ErrNewerFormat)
	assert.Empty(t, w.prune(w.publish(publish.Copy{From: "ssh"}), publish.UsedBy()))
}

// Whatever results the publishers hold, no copy goes back, and the last word is the source's.
func TestAnOutdatedResultNeverTakesACopyBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := worldOn(t, secretsmanager.NewMemoryStore())
		c := publish.Copy{From: rapid.SampledFrom([]string{"web", "password"}).Draw(t, "from"), Immutable: rapid.Bool().Draw(t, "immutable")}
		results, reached := []*secretsmanager.Result{w.result}, 0
		for i, step := range rapid.SliceOfN(rapid.IntRange(0, 4), 1, 12).Draw(t, "steps") {
			switch step {
			case 0:
				w.lose(c.From)
				results = append(results, w.result)
			case 1:
				w.rotate(strconv.Itoa(i), secretsmanager.PhaseDone, c.From)
				results = append(results, w.result)
			default:
				held := rapid.IntRange(0, len(results)-1).Draw(t, "held")
				publication, err := w.publisher.Publish(context.Background(), results[held], c)
				require.NoError(t, err)
				if step == 2 {
					w.prune(publication, publish.UsedBy())
				}
				if held != reached || publication.Entries[0].Action != secretsmanager.ActionKeep {
					reached = len(results) - 1
				}
				require.Equal(t, results[reached].Data(c.From), w.data(publication.Entries[0].Object))
			}
		}
	})
}

func TestARivalThatWritesInBetweenWins(t *testing.T) {
	for _, op := range []storetest.Op{storetest.Create, storetest.Update} {
		w, c := newWorld(t), publish.Copy{From: "password"}
		if op == storetest.Update {
			w.publish(c)
			w.lose("password")
		}
		w.target.SetHook(func(call storetest.Call) storetest.Fault {
			if call.Op == op {
				w.target.SetHook(nil)
				w.lose("password")
				w.publish(c)
			}
			return storetest.NoFault
		})
		assert.Equal(t, secretsmanager.ActionKeep, w.publish(c).Entry("password").Action)
		assert.Equal(t, w.result.Data("password"), w.data("password"))
	}
}

func TestASourceThatWentBackIsRefused(t *testing.T) {
	for _, immutable := range []bool{false, true} {
		w := newWorld(t)
		copies := []publish.Copy{{From: "ca-bundle", Immutable: immutable}, {From: "web", Immutable: immutable}}
		backup := secretsmanager.NewMemoryStore()
		_, err := secretsmanager.Copy(t.Context(), backup, w.source, "")
		require.NoError(t, err)
		w.rotate("1", secretsmanager.PhaseTrust, "ca")
		w.lose("web") // so that only its issuer's version tells
		object := w.publish(copies...).Entry("web").Object
		status := secretsmanager.Inspect(w.result.Secret("web"), w.result.NextDue)
		assert.Contains(t, w.get(object).Annotations["planekeys.dev/copy"], fmt.Sprintf(`"version":%q,"inputs":{"ca":%q}`, status.Version, status.Inputs["ca"]))

		restored, err := publish.New("test", backup, w.target)
		require.NoError(t, err)
		w.target.Reset()
		publication, _ := restored.Publish(t.Context(), nil, copies...)
		for _, entry := range publication.Entries {
			require.ErrorIs(t, entry.Err, secretsmanager.ErrRefused)
		}
		assert.Zero(t, w.target.Calls(storetest.Writes))

		_, err = restored.Withdraw(t.Context(), publish.UsedBy())
		require.NoError(t, err)
		_, err = restored.Publish(t.Context(), nil, copies...)
		require.NoError(t, err)
	}
}

func TestStaleListsAndManyPublishers(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.target.Freeze(t.Context(), "copy.test"))
	copies := w.all(publish.Copy{})
	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch} {
		w.rotate("1", phase, "ca")
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() { _, err := w.try(copies...); assert.NoError(t, err) })
		}
		group.Wait()
		assert.Equal(t, w.result.Data("web"), w.data("web"))
	}
	w.target.Thaw()
	w.settled(copies...)
}

func TestAFaultAtAnyCallIsMadeGoodByTheNextPass(t *testing.T) {
	after := []publish.Copy{{From: "web", Type: corev1.SecretTypeTLS}, {From: "ca"}, {From: "admin", Immutable: true}}
	for _, fault := range []storetest.Fault{storetest.Fail, storetest.FailAfter, storetest.Crash, storetest.CrashAfter} {
		for n, faults := 1, 1; faults > 0; n++ {
			w := newWorld(t)
			w.publish(publish.Copy{From: "web"}, publish.Copy{From: "ca"}, publish.Copy{From: "ssh"})
			w.rotate("1", secretsmanager.PhaseTrust, "ca")
			w.target.FailAt(storetest.All, n, fault)
			publication, err := w.try(after...)
			if _, pruneErr := publication.Prune(t.Context(), nil); err == nil {
				err = pruneErr
			}
			faults = w.target.Faults()
			require.Equal(t, faults > 0, err != nil, "fault %d at call %d: %v", fault, n, err)
			w.target.Reset()
			w.prune(w.publish(after...), nil)
			w.settled(after...)
			assert.Equal(t, w.result.Data("web"), w.data("web"))
		}
	}
}

func TestPrune(t *testing.T) {
	w := newWorld(t)
	hashed := publish.Copy{From: "web", Immutable: true}
	first := w.publish(hashed, publish.Copy{From: "ssh"}, publish.Copy{From: "sa"}, publish.Copy{From: "admin"}).Entry("web").Object
	w.rotate("1", secretsmanager.PhaseDone, "web")
	publication := w.publish(hashed)
	w.edit("admin", func(s *corev1.Secret) { s.Labels["touched"] = "since" })

	pod := corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: first}}}}}
	assert.Equal(t, []string{"ssh"}, w.prune(publication, func(name string) bool { return name != "ssh" }))
	assert.Equal(t, []string{"sa"}, w.prune(publication, nil))
	assert.Empty(t, w.prune(publication, publish.UsedBy(pod)))

	// Another replica publishes a later content before this one prunes.
	w.rotate("2", secretsmanager.PhaseDone, "web")
	later := w.publish(hashed).Entry("web").Object
	assert.Equal(t, []string{first}, w.prune(publication, publish.UsedBy()))
	assert.Equal(t, w.result.Data("web"), w.data(later))
}

func TestUsedBy(t *testing.T) {
	ref := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	inUse := publish.UsedBy(corev1.PodSpec{
		ImagePullSecrets: []corev1.LocalObjectReference{ref("a")},
		Volumes: []corev1.Volume{
			{VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: ref("b")}}},
			{VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{NodePublishSecretRef: new(ref("c"))}}},
			{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{Secret: &corev1.SecretProjection{LocalObjectReference: ref("d")}}, {ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: ref("e")}},
			}}}},
		},
		InitContainers: []corev1.Container{{Env: []corev1.EnvVar{{}, {ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: ref("f")}}}}}},
		Containers:     []corev1.Container{{Env: []corev1.EnvVar{{ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: ref("g")}}}}}},
	}, corev1.PodSpec{EphemeralContainers: []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{EnvFrom: []corev1.EnvFromSource{
		{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: ref("h")}}, {ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: ref("i")}},
	}}}}})
	for _, name := range strings.Split("abcdefghi", "") {
		assert.True(t, inUse(name), name)
	}
	assert.False(t, inUse("j"))
}

func BenchmarkUnchanged(b *testing.B) {
	for _, n := range []int{30, 300, 10_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			w, copies := newWorld(b), make([]publish.Copy, n)
			for i := range copies {
				copies[i] = publish.Copy{Name: "copy-" + strconv.Itoa(i), From: "web"}
			}
			w.publish(copies...)
			b.ReportAllocs()
			for b.Loop() {
				w.publish(copies...)
			}
		})
	}
}

package parity

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	// Clusters that still use a KMS of the first version turn this on.
	if err := utilfeature.DefaultMutableFeatureGate.Set("KMSv1=true"); err != nil {
		panic(err)
	}
	m.Run()
}

// dice makes the choices for generated files, the same in every run.
type dice struct {
	*rand.Rand
	// odds is how many choices there are for each odd one.
	odds int
}

func newDice(odds int) dice { return dice{rand.New(rand.NewPCG(1, 2)), odds} }

func (d dice) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) usually(usual string, oddities ...string) string {
	if d.IntN(d.odds) > 0 {
		return usual
	}
	return d.oneOf(oddities...)
}

func (d dice) several(most int, separator string, next func() string) string {
	parts := make([]string, 1+d.IntN(most))
	for i := range parts {
		parts[i] = next()
	}
	return strings.Join(parts, separator)
}

func (d dice) secret(size int) string {
	raw := make([]byte, size)
	for i := range raw {
		raw[i] = byte(d.Uint32())
	}
	return base64.StdEncoding.EncodeToString(raw)
}

func (d dice) key() string {
	return fmt.Sprintf("{name: %s, secret: %s}",
		d.usually(fmt.Sprint("key", d.Uint32()), `""`, "1", `"1"`, "a:b", "null", "no"),
		d.usually(d.secret(32), d.secret(16), d.secret(24), d.secret(31), `""`, strings.TrimRight(d.secret(32), "="), `"`+d.secret(32)+`\n"`, `" `+d.secret(32)+`"`))
}

// provider names KMS sockets in dir, where there are none.
func (d dice) provider(dir string) string {
	local := d.oneOf("aescbc", "aesgcm", "secretbox") + ": {keys: [" + d.usually(d.several(2, ", ", d.key), "") + "]}"
	name := d.oneOf("a", "b", "c", "d")
	kms := fmt.Sprintf("kms: {%sname: %s, endpoint: '%s'%s}",
		d.usually("apiVersion: v2, ", "", "apiVersion: v1, ", "apiVersion: v3, ", "apiversion: v2, "),
		d.usually(name, `""`, "a:b"),
		d.usually("unix://"+dir+"/"+name, "", dir, "tcp://127.0.0.1:1", "unix://%zz"),
		d.usually("", ", timeout: 3s", ", timeout: 0s", ", timeout: 3", ", timeout: null", ", timeuot: 3s", ", cachesize: 100", ", cachesize: 0", ", cachesize: -1"))
	usual := d.oneOf(local, local, local, "identity: {}", kms)
	return "{" + d.usually(usual, "", "identity: null", "identity: {a: b}", local+", kms: null", local+", identity: {}", local+", "+local, "Identity: {}", "kms: {}") + "}"
}

func (d dice) selector() string {
	usual := d.oneOf("secrets", "configmaps", "events", "pods", "deployments.apps", "widgets.example.com", "*.", "*.apps", "*.*")
	return "'" + d.usually(usual, "Secrets", "secret", "secrets.", " secrets", "secrets.v1", "", "*", "secrets.*", "*.extensions", "events.events.k8s.io", "apiserveripinfo") + "'"
}

func (d dice) encryptionFile(dir string) []byte {
	entry := func() string {
		return "- resources: [" + d.usually(d.several(2, ", ", d.selector), "") + "]\n" +
			d.usually("  providers:\n", "  Providers:\n", "\tproviders:\n") +
			d.several(2, "", func() string { return "  - " + d.provider(dir) + "\n" })
	}
	const head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n"
	file := d.usually(head, "apiVersion: v1\nkind: EncryptionConfig\n", "apiVersion: v1\nkind: EncryptionConfiguration\n",
		"apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfig\n", "kind: EncryptionConfiguration\n", head+"metadata: {name: a}\n", head+head, "---\n# a comment\n"+head) +
		"resources:\n" + d.several(2, "", entry)
	if asJSON, err := yaml.YAMLToJSON([]byte(file)); err == nil && d.IntN(5) == 0 {
		return []byte(strings.NewReplacer(",", ",\n\t", "/", d.oneOf("/", `\/`)).Replace(string(asJSON)))
	}
	return []byte(d.usually(file, "\ufeff"+file, strings.ReplaceAll(file, "\n", "\r\n"), file+"---\nmore: 1\n", file[:len(file)/2]))
}

// load does what the API server does with the file when it starts.
func load(t *testing.T, dir string, file []byte, reload bool) (upstream.StaticTransformers, error) {
	path := filepath.Join(dir, "encryption.yaml")
	require.NoError(t, os.WriteFile(path, file, 0o600))
	// With the context ended, nothing waits for a KMS.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	config, err := upstream.LoadEncryptionConfig(ctx, path, reload, "")
	if err != nil {
		return nil, err
	}
	return config.Transformers, nil
}

// requireReads checks that what one configuration stores with a local key or none, another reads.
func requireReads(t *testing.T, writer encryptionconfig.Config, writes, reads upstream.StaticTransformers) {
	for _, resource := range []string{"secrets", "configmaps", "events", "pods", "nodes", "deployments.apps", "daemonsets.apps", "widgets.example.com"} {
		if writer.ProvidersFor(resource)[0].KMS != nil {
			continue
		}
		name, at := schema.ParseGroupResource(resource), value.DefaultContext("/registry/a")
		stored, err := writes.TransformerForResource(name).TransformToStorage(t.Context(), []byte("data"), at)
		require.NoError(t, err)
		read, _, err := reads.TransformerForResource(name).TransformFromStorage(t.Context(), stored, at)
		require.NoError(t, err, resource)
		require.Equal(t, "data", string(read), resource)
	}
}

func TestEncryptionConfigurationsGetTheAPIServersVerdict(t *testing.T) {
	d, dir, accepted := newDice(8), t.TempDir(), 0
	const files = 1500
	for range files {
		file := d.encryptionFile(dir)
		before, theirs := load(t, dir, file, false)
		config, ours := encryptionconfig.Parse(file)
		require.Equal(t, theirs == nil, ours == nil, "the API server: %v\nwe: %v\n%s", theirs, ours, file)
		if ours != nil {
			require.NotRegexp(t, `[A-Za-z0-9+/]{22}=`, ours.Error(), "a key is quoted")
			continue
		}
		accepted++
		written, err := config.YAML()
		require.NoError(t, err)
		after, err := load(t, dir, written, false)
		require.NoError(t, err, "%s", written)
		requireReads(t, config, before, after)
		requireReads(t, config, after, before)
	}
	require.InDelta(t, files/2, accepted, files*0.4, "both verdicts are common")
}

func TestEveryMergedFileLoadsAndReadsWhatEitherWrote(t *testing.T) {
	d, dir := newDice(1000), t.TempDir()
	valid := func() (encryptionconfig.Config, upstream.StaticTransformers) {
		for {
			file := d.encryptionFile(dir)
			if transformers, err := load(t, dir, file, true); err == nil {
				config, err := encryptionconfig.Parse(file)
				require.NoError(t, err)
				return config, transformers
			}
		}
	}
	withKMS := 0
	for range 150 {
		first, firstWrites := valid()
		second, secondWrites := valid()
		file, err := encryptionconfig.MergedFile(first, second)
		if err != nil {
			require.ErrorContains(t, err, "KMS name")
			continue
		}
		merged, err := load(t, dir, file, true)
		require.NoError(t, err, "%s", file)
		requireReads(t, first, firstWrites, merged)
		requireReads(t, second, secondWrites, merged)
		requireReads(t, first, merged, firstWrites)
		if strings.Contains(string(file), "kms:") {
			withKMS++
		}
	}
	require.Greater(t, withKMS, 15)
}

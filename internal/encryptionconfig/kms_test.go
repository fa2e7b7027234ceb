package encryptionconfig_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	ec "github.com/planekeys/planekeys/internal/encryptionconfig"
)

func kms(name, socket string) ec.Provider {
	return ec.Provider{KMS: fmt.Appendf(nil, `{"apiVersion":"v2","endpoint":"unix:///%s","name":%q}`, socket, name)}
}

func local(name string) ec.Provider {
	return ec.NewProvider("secretbox", ec.Key{Name: name, Secret: secret})
}

func encrypting(provider ec.Provider, resources ...string) ec.Config {
	return ec.New(ec.Entry{Resources: resources, Providers: []ec.Provider{provider}})
}

// requireMerged checks that file starts a server, writes as the first configuration and reads as all.
func requireMerged(t require.TestingT, file []byte, configs ...ec.Config) {
	merged, err := ec.Parse(file)
	require.NoError(t, err)
	for _, resource := range []string{"secrets", "configmaps", "events", "pods", "deployments.apps", "daemonsets.apps", "widgets.example.com"} {
		require.Equal(t, configs[0].ProvidersFor(resource)[0], merged.ProvidersFor(resource)[0], resource)
		for _, c := range configs {
			require.Subset(t, merged.ProvidersFor(resource), c.ProvidersFor(resource), resource)
		}
	}
}

func TestMoveToOrFromAKMSMayChangeTheResources(t *testing.T) {
	vault := encrypting(kms("vault", "a"), "configmaps", "secrets")
	for _, other := range []ec.Config{
		encrypting(local("new"), "secrets"), encrypting(local("new"), "events", "secrets"), encrypting(local("new"), "*.*"),
		encrypting(kms("other", "b"), "events", "secrets"), encrypting(kms("vault", "a"), "events", "secrets"),
	} {
		for _, phase := range [][]ec.Config{{vault, other}, {other, vault}} {
			file, err := ec.MergedFile(phase...)
			require.NoError(t, err)
			requireMerged(t, file, phase...)
		}
	}
}

func TestMergeThatMustNameAKMSTwiceIsRefused(t *testing.T) {
	_, err := ec.MergedFile(encrypting(kms("vault", "a"), "secrets"), encrypting(kms("vault", "b"), "secrets"))
	require.ErrorContains(t, err, `"vault" stands twice`)
	_, err = ec.MergedFile(encrypting(local("new"), "secrets"), encrypting(kms("vault", "a"), "*.*"))
	assert.ErrorContains(t, err, "keep the resources")
}

func TestMergedFileStartsAServerOrIsRefused(t *testing.T) {
	selectors := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"secrets", "configmaps", "events", "deployments.apps", "*.", "*.apps", "*.*"}), 1, 2, rapid.ID)
	providers := rapid.SliceOfN(rapid.SampledFrom([]ec.Provider{kms("a", "a"), kms("b", "b"), kms("c", "c"), local("x"), local("y"), ec.NewProvider("identity")}), 1, 2)
	entry := rapid.Custom(func(t *rapid.T) ec.Entry {
		return ec.Entry{Resources: selectors.Draw(t, "resources"), Providers: providers.Draw(t, "providers")}
	})
	valid := rapid.SliceOfN(entry, 1, 2).Filter(func(entries []ec.Entry) bool {
		file, _ := ec.New(entries...).YAML()
		_, err := ec.Parse(file)
		return err == nil
	})
	rapid.Check(t, func(t *rapid.T) {
		configs := []ec.Config{ec.New(valid.Draw(t, "old")...), ec.New(valid.Draw(t, "new")...)}
		file, err := ec.MergedFile(configs...)
		if err != nil {
			require.ErrorContains(t, err, "stands twice")
			return
		}
		requireMerged(t, file, configs...)
	})
}

package vpnshoot_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

const referencePrefix = "reference.resources.gardener.cloud/"

func hexSum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func uniqueName(base string, data map[string][]byte) string {
	var sums []byte
	for _, key := range slices.Sorted(maps.Keys(data)) {
		sums = append(sums, hexSum(data[key])...)
	}
	return base + "-" + hexSum(sums)[:8]
}

func referenceKey(name string) string { return referencePrefix + "secret-" + hexSum([]byte(name))[:8] }

func wantedSecret(namespace, base string, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Name: uniqueName(base, data), Namespace: namespace,
			Labels: map[string]string{"resources.gardener.cloud/garbage-collectable-reference": "true"},
		},
		Immutable: new(true), Type: corev1.SecretTypeOpaque, Data: data,
	}
}

// The other tests compare with these two helpers, and this ties them to Gardener.
func TestNamesFollowGardenersScheme(t *testing.T) {
	name := uniqueName("vpn-shoot-ca", map[string][]byte{"bundle.crt": []byte("x")})
	assert.Equal(t, "vpn-shoot-ca-a57b5956", name)
	assert.Equal(t, "reference.resources.gardener.cloud/secret-50561e81", referenceKey(name))
}

func TestEveryObjectOfEveryContract(t *testing.T) {
	server, client := []string{"vpn-shoot-server"}, []string{"vpn-shoot-client"}
	everything := func(v *vpnshoot.Values) { v.AutoMTU, v.HighAvailability.BondingMode = true, "balance-rr" }
	vpaOff := func(v *vpnshoot.Values) { v.VPA = &vpnshoot.VPA{UpdateMode: "Off"} }
	for name, test := range map[string]struct {
		values         vpnshoot.Values
		leaves, groups []string
	}{
		"legacy":           {valuesFor(vpnshoot.Legacy), server, []string{"legacy"}},
		"legacy on 1.24":   {valuesFor(vpnshoot.Legacy, onVersion("1.24")), server, []string{"legacy", "psp"}},
		"reversed":         {valuesFor(vpnshoot.Reversed, withVPA), client, []string{"reversed with VPA"}},
		"reversed on 1.24": {valuesFor(vpnshoot.Reversed, withVPA, onVersion("1.24")), client, []string{"reversed with VPA", "psp"}},
		"vpn2":             {valuesFor(vpnshoot.VPN2), client, []string{"from seed", "vpn2"}},
		"vpn2 with VPA":    {valuesFor(vpnshoot.VPN2, vpaOff), client, []string{"from seed", "vpn2", "vpn2 VPA"}},
		"vpn2 highly available": {
			valuesFor(vpnshoot.VPN2, withHA, withVPA, dualStack, everything),
			[]string{"vpn-shoot-client-0", "vpn-shoot-client-1"},
			[]string{"from seed", "vpn2 highly available"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			credentials := credentialsFor(pkitest.NewCA(t), test.values)
			m := renderWith(t, test.values, credentials)

			secrets, references := map[string]*corev1.Secret{}, map[string]string{}
			var replacements []string
			expect := func(placeholder, base string, data map[string][]byte) {
				secrets[base] = wantedSecret("kube-system", base, data)
				references[referenceKey(secrets[base].Name)] = secrets[base].Name
				replacements = append(replacements, placeholder, secrets[base].Name)
			}
			expect("$CA", "vpn-shoot-ca", map[string][]byte{"bundle.crt": credentials.CABundle})
			expect("$TLSAUTH", "vpn-shoot-tlsauth", map[string][]byte{"vpn.tlsauth": credentials.TLSAuth})
			for i, leaf := range credentials.Leaves {
				expect(fmt.Sprint("$LEAF", i), test.leaves[i], map[string][]byte{"tls.crt": leaf.Cert, "tls.key": leaf.Key})
			}
			if test.values.Contract == vpnshoot.Legacy { // TestDiffieHellmanDefaultsToFFDHE2048 checks the content
				expect("$DH", "vpn-shoot-dh", map[string][]byte{"dh2048.pem": defaultDH(t)})
			}
			assert.Equal(t, secrets, secretsOf(m))

			referencesJSON, err := json.Marshal(references)
			require.NoError(t, err)
			template, err := os.ReadFile("testdata/objects.yaml")
			require.NoError(t, err)
			var groups map[string]any
			filled := strings.NewReplacer(append(replacements, "$REFERENCES", string(referencesJSON))...).Replace(string(template))
			require.NoError(t, kyaml.Unmarshal([]byte(filled), &groups))

			want, got := map[string]any{}, map[string]any{}
			for _, group := range append(test.groups, "common") {
				for _, object := range groups[group].([]any) {
					want[nameOf(&unstructured.Unstructured{Object: object.(map[string]any)})] = object
				}
			}
			for _, object := range decode(t, []byte(yamlOf(t, m))) {
				if object.GetKind() != "Secret" {
					got[nameOf(object)] = object.Object
				}
			}
			assert.Equal(t, want, got)
			assert.Len(t, m.Objects(), len(want)+len(secrets))
		})
	}
}

func TestPodSecurityPolicyOnlyBefore125(t *testing.T) {
	policy := []string{
		"PodSecurityPolicy gardener.kube-system.vpn-shoot",
		"ClusterRole gardener.cloud:psp:kube-system:vpn-shoot",
		"RoleBinding gardener.cloud:psp:vpn-shoot",
	}
	for version, want := range map[string]bool{
		"1.21": true, "1.24": true, " V1.24.17-gke.200\n": true, "1.24+": true,
		"": false, "1.25": false, "v1.25.0-alpha.1": false, "1.34.3": false, "1.100": false,
	} {
		for _, contract := range contracts()[:2] {
			names := namesOf(render(t, valuesFor(contract, onVersion(version))).Objects())
			for _, name := range policy {
				assert.Equal(t, want, slices.Contains(names, name), "%s for %s on %q", name, contract, version)
			}
		}
	}
	requireFault(t, valuesFor(vpnshoot.VPN2, onVersion("1.24")).Validate(), "kubernetesVersion", "1.25 or later")
}

func TestEvictionPolicyOnlyWhereKubernetesKnowsIt(t *testing.T) {
	for version, want := range map[string]bool{"1.25": false, "1.26": false, "1.27": true, "": true} {
		objects := render(t, valuesFor(vpnshoot.VPN2, withHA, onVersion(version))).Objects()
		budget := objects[len(objects)-1].(*policyv1.PodDisruptionBudget)
		assert.Equal(t, want, budget.Spec.UnhealthyPodEvictionPolicy != nil, version)
	}
}

func TestPodAnnotationsAreAppliedButCannotOverrideReferences(t *testing.T) {
	for _, contract := range contracts() {
		v := valuesFor(contract)
		credentials := credentialsFor(pkitest.NewCA(t), v)
		want := podOf(renderWith(t, v, credentials)).Annotations

		v.PodAnnotations = map[string]string{"checksum/config": "abc", referencePrefix + "secret-00000000": "stale"}
		for key := range want {
			v.PodAnnotations[key] = "other"
		}
		want["checksum/config"] = "abc"
		assert.Equal(t, want, podOf(renderWith(t, v, credentials)).Annotations)
	}
}

func TestDefaultsScheduleOutsideGardener(t *testing.T) {
	for _, contract := range contracts() {
		pod := podOf(render(t, valuesFor(contract))).Spec
		assert.Empty(t, pod.NodeSelector)
		assert.Nil(t, pod.Affinity)
	}
}

func TestPlacementAndResourcesAreAdjustableAndCopied(t *testing.T) {
	adjust := func(v *vpnshoot.Values) {
		v.NodeSelector = map[string]string{"worker.gardener.cloud/system-components": "true"}
		v.Tolerations = []corev1.Toleration{{Key: "dedicated", Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(5))}}
		v.Resources = &corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": resource.MustParse("1Gi")}}
	}
	for _, contract := range contracts() {
		v, want := valuesFor(contract, adjust), valuesFor(contract, adjust)
		m := render(t, v)
		assert.Equal(t, want, v, "Render must not change its input")
		clear(v.NodeSelector)
		clear(v.Resources.Limits)
		*v.Tolerations[0].TolerationSeconds = 0

		pod := podOf(m).Spec
		assert.Equal(t, want.NodeSelector, pod.NodeSelector)
		assert.Equal(t, want.Tolerations, pod.Tolerations)
		assert.Equal(t, *want.Resources, pod.Containers[0].Resources)
	}
	none := func(v *vpnshoot.Values) { v.Tolerations = []corev1.Toleration{} }
	assert.Empty(t, podOf(render(t, valuesFor(vpnshoot.Reversed, none))).Spec.Tolerations)
}

func TestVPACanRaiseMemoryAndUsesNoDeprecatedMode(t *testing.T) {
	for _, contract := range contracts() {
		m := render(t, valuesFor(contract, withVPA))
		assert.Empty(t, podOf(m).Spec.Containers[0].Resources.Limits)
		assert.Regexp(t, `updateMode: (InPlaceOr)?Recreate\n`, yamlOf(t, m))
	}
}

func TestSingleClientGetsNoPodName(t *testing.T) {
	assert.NotContains(t, clientEnv(t, valuesFor(vpnshoot.VPN2)), "POD_NAME")
	assert.Contains(t, clientEnv(t, valuesFor(vpnshoot.VPN2, withHA)), "POD_NAME")
}

func TestServersAndClientsAreCountedApart(t *testing.T) {
	m := render(t, valuesFor(vpnshoot.VPN2, func(v *vpnshoot.Values) {
		v.HighAvailability = &vpnshoot.HighAvailability{Servers: 1, Clients: 3}
	}))
	pod := podOf(m).Spec
	assert.Subset(t, envOf(pod.InitContainers[0]), map[string]string{"HA_VPN_SERVERS": "1", "HA_VPN_CLIENTS": "3"})
	require.Len(t, pod.Containers, 2)
	assert.Equal(t, "/srv/secrets/vpn-client-2", pod.Containers[0].VolumeMounts[2].MountPath)
	assert.Equal(t, "3", envOf(pod.Containers[1])["HA_VPN_CLIENTS"])
	assert.Contains(t, yamlOf(t, m), "\n  replicas: 3\n")
}

func TestNodeNetworkMayBeUnknown(t *testing.T) {
	for contract, variable := range map[vpnshoot.Contract]string{
		vpnshoot.Legacy: "NODE_NETWORK", vpnshoot.Reversed: "NODE_NETWORK", vpnshoot.VPN2: "SHOOT_NODE_NETWORKS",
	} {
		for _, nodes := range [][]string{nil, {""}, {"10.250.0.0/16"}} {
			env := clientEnv(t, valuesFor(contract, func(v *vpnshoot.Values) { v.Networks.Nodes = nodes }))
			assert.Subset(t, env, map[string]string{variable: strings.Join(nodes, "")})
		}
	}
}

package vpnshoot_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/vpnshoot"
)

func writeFile(t *testing.T, path string, data []byte, mode os.FileMode) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, data, mode))
	return path
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, program), args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestPromtoolAcceptsTheRulesAndEachAlertFires(t *testing.T) {
	t.Parallel()
	rules, err := vpnshoot.AlertRules()
	require.NoError(t, err)
	cases, err := os.ReadFile("testdata/alerts.yaml")
	require.NoError(t, err)
	dir := t.TempDir()
	assert.Contains(t, run(t, "promtool", "check", "rules", writeFile(t, filepath.Join(dir, "rules.yaml"), rules, 0o600)), "4 rules found")
	assert.Contains(t, run(t, "promtool", "test", "rules", writeFile(t, filepath.Join(dir, "cases.yaml"), cases, 0o600)), "SUCCESS")
}

func TestScrapeConfigIsValidAndVerifiesTLS(t *testing.T) {
	t.Parallel()
	m := render(t, valuesFor(vpnshoot.VPN2, func(v *vpnshoot.Values) {
		v.Monitoring = vpnshoot.Monitoring{APIServer: "[::1]:6443", BlackboxExporter: "127.0.0.1"}
	}))
	text, err := m.ScrapeConfig("/etc/ca.crt", "/etc/token")
	require.NoError(t, err)
	assert.Contains(t, string(text), "replacement: https://[::1]:6443/api/v1/")
	assert.Contains(t, string(text), "replacement: 127.0.0.1:9115")

	// Debian builds promtool without Kubernetes discovery, so that part is compared instead.
	var config map[string][]map[string]any
	require.NoError(t, yaml.Unmarshal(text, &config))
	job := config["scrape_configs"][0]
	discovery, err := yaml.Marshal(job["kubernetes_sd_configs"])
	require.NoError(t, err)
	assert.YAMLEq(t, `[{role: pod, api_server: "https://[::1]:6443", namespaces: {names: [kube-system]},
  authorization: {credentials_file: /etc/token}, tls_config: {ca_file: /etc/ca.crt}}]`, string(discovery))
	delete(job, "kubernetes_sd_configs")
	text, err = yaml.Marshal(config)
	require.NoError(t, err)
	assert.Contains(t, run(t, "promtool", "check", "config", writeFile(t, filepath.Join(t.TempDir(), "prometheus.yaml"), text, 0o600)), "SUCCESS")

	_, err = m.ScrapeConfig("", "token")
	require.ErrorContains(t, err, "CA file")
}

func TestMonitoringObjects(t *testing.T) {
	objects := render(t, valuesFor(vpnshoot.VPN2)).MonitoringObjects("shoot--demo")
	require.Len(t, objects, 2)
	scrape, err := os.ReadFile("testdata/monitoring.yaml")
	require.NoError(t, err)
	assert.Equal(t, decode(t, scrape)[0], objects[0])

	text, err := vpnshoot.AlertRules()
	require.NoError(t, err)
	var rules map[string]any
	require.NoError(t, yaml.Unmarshal(text, &rules))
	assert.Equal(t, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule", "metadata": decode(t, scrape)[0].Object["metadata"], "spec": rules,
	}}, objects[1])
	for line, count := range map[string]int{"name: vpn.rules\n": 1, "for: 30m\n": 4, "summary: ": 4, "description: ": 4} {
		assert.Equal(t, count, strings.Count(string(text), line), line)
	}
}

func TestTheProbeKeepsOneTargetOfEveryContract(t *testing.T) {
	deployed := []string{"vpn-shoot-7d9c6b5f4-x2k8p"}
	for _, test := range []struct {
		values vpnshoot.Values
		pods   []string
	}{
		{valuesFor(vpnshoot.Legacy), deployed},
		{valuesFor(vpnshoot.Reversed), deployed},
		{valuesFor(vpnshoot.VPN2), deployed},
		{valuesFor(vpnshoot.VPN2, withHA), []string{"vpn-shoot-0", "vpn-shoot-1"}},
	} {
		m := render(t, test.values)
		rules, _, err := unstructured.NestedSlice(m.MonitoringObjects("a")[0].(*unstructured.Unstructured).Object, "spec", "relabelings")
		require.NoError(t, err)
		keep := regexp.MustCompile("^(?:" + rules[1].(map[string]any)["regex"].(string) + ")$") // anchored, as Prometheus does
		var kept []string
		for _, pod := range append(test.pods, "coredns-5d78c9869d-abcde") {
			for _, container := range slices.Concat(podOf(m).Spec.InitContainers, podOf(m).Spec.Containers) {
				if keep.MatchString(pod + ";" + container.Name) {
					kept = append(kept, pod)
				}
			}
		}
		assert.Equal(t, test.pods[:1], kept, test.values.Contract)
	}
}

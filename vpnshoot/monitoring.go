package vpnshoot

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/planekeys/planekeys/internal/hostname"
)

const probeJob = "tunnel-probe-apiserver-proxy"

// Monitoring says how a Prometheus beside the control plane probes the tunnel: it has
// blackbox-exporter fetch a line of the pod's log through the API server, which works only while
// the tunnel does.
type Monitoring struct {
	// APIServer defaults to "https://kube-apiserver".
	APIServer string
	// BlackboxExporter defaults to "blackbox-exporter:9115". It needs a module "http_apiserver"
	// that may read the logs of pods in kube-system.
	BlackboxExporter string
	// TokenSecret has, under "token", the right to list and watch those pods. It defaults to
	// "shoot-access-prometheus-shoot".
	TokenSecret string
	// CASecret and CAKey locate the CAs that vouch for the API server. They default to "ca-bundle"
	// and "ca.crt".
	CASecret, CAKey string
}

func (m *Monitoring) check(p *problems) {
	root := field.NewPath("monitoring")
	endpoint := func(name, typed, fallback string) hostname.Endpoint {
		e, err := hostname.ParseEndpoint(cmp.Or(hostname.Trim(typed), fallback))
		if err != nil {
			p.reject(root.Child(name), err)
		} else if e.Path != "" {
			p.invalid(root.Child(name), typed, "must not have a path")
		}
		return e
	}
	m.APIServer = endpoint("apiServer", m.APIServer, "kube-apiserver").URL()
	exporter := endpoint("blackboxExporter", m.BlackboxExporter, "blackbox-exporter")
	m.BlackboxExporter = net.JoinHostPort(exporter.Host, strconv.Itoa(cmp.Or(exporter.Port, 9115)))

	name := func(name, typed, fallback string, faults func(string) []string) string {
		if typed = hostname.Trim(typed); typed == "" {
			return fallback
		}
		for _, fault := range faults(typed) {
			p.invalid(root.Child(name), typed, "%s", fault)
		}
		return typed
	}
	m.TokenSecret = name("tokenSecret", m.TokenSecret, "shoot-access-prometheus-shoot", validation.IsDNS1123Subdomain)
	m.CASecret = name("caSecret", m.CASecret, "ca-bundle", validation.IsDNS1123Subdomain)
	m.CAKey = name("caKey", m.CAKey, caKey, validation.IsConfigMapKey)
}

// AlertRules returns a Prometheus rule file that suits every contract.
func AlertRules() ([]byte, error) { return toYAML(ruleGroups()) }

func ruleGroups() fields {
	const (
		deployment  = `kube_deployment_status_replicas_available{deployment="vpn-shoot"}`
		statefulSet = `kube_statefulset_status_replicas_ready{statefulset="vpn-shoot"}`
		job         = `{job="` + probeJob + `"}`
		effect      = " The control plane cannot reach logs, exec, port-forward or webhooks."
	)
	alert := func(name, expr, service, visibility, summary, description string) fields {
		return fields{
			"alert": name, "expr": expr, "for": "30m",
			"labels":      fields{"severity": "critical", "type": "shoot", "service": service, "visibility": visibility},
			"annotations": fields{"summary": summary, "description": description + effect},
		}
	}
	return fields{"groups": []any{fields{"name": "vpn.rules", "rules": []any{
		alert("VPNShootNoPods", deployment+" == 0", "vpn", "operator",
			"The tunnel has no pod", "No pod of the Deployment vpn-shoot is available."),
		alert("VPNHAShootNoPods", statefulSet+" == 0", "vpn", "operator",
			"The highly available tunnel has no pod", "No pod of the StatefulSet vpn-shoot is ready."),
		alert("VPNShootMissing", "absent("+deployment+") and on () absent("+statefulSet+")", "vpn", "operator",
			"The tunnel is not deployed", "Neither a Deployment nor a StatefulSet vpn-shoot is reported."),
		alert("VPNProbeAPIServerProxyFailed",
			"absent(probe_success"+job+") == 1 or probe_success"+job+" == 0 or probe_http_status_code"+job+" != 200", "vpn-test", "all",
			"Nothing crosses the tunnel", "The API server cannot fetch the log of the tunnel's pod."),
	}}}}
}

// relabelings returns the rules for targets and for metrics. Prometheus and its operator spell two
// of their keys differently.
func (m *Manifests) relabelings(sourceKey, targetKey string) (targets, metrics []any) {
	set := func(label, value string) fields {
		return fields{"action": "replace", targetKey: label, "replacement": value}
	}
	podAndContainer := func() []any { return []any{"__meta_kubernetes_pod_name", "__meta_kubernetes_pod_container_name"} }
	keep := "vpn-shoot-(.+);" + appName
	if m.contract == VPN2 {
		keep = "vpn-shoot-(0|.+-.+);" + initName
	}
	server := m.monitoring.APIServer
	if _, _, err := net.SplitHostPort(strings.TrimPrefix(server, "https://")); err != nil {
		server += ":443"
	}
	target := set("__param_target", server+"/api/v1/namespaces/kube-system/pods/${1}/log?container=${2}&tailLines=1")
	target[sourceKey], target["regex"] = podAndContainer(), "(.+);(.+)"
	targets = []any{
		set("type", "seed"),
		fields{"action": "keep", sourceKey: podAndContainer(), "regex": keep},
		target,
		fields{"action": "replace", sourceKey: []any{"__param_target"}, targetKey: "instance"},
		set("__address__", m.monitoring.BlackboxExporter),
		set("job", probeJob),
	}
	return targets, []any{fields{"action": "keep", sourceKey: []any{"__name__"}, "regex": "^(probe_http_status_code|probe_success)$"}}
}

// ScrapeConfig returns the probe as a file for Prometheus's scrape_config_files. The arguments are
// the paths at which Prometheus finds the API server's CAs and its token.
func (m *Manifests) ScrapeConfig(caFile, tokenFile string) ([]byte, error) {
	if caFile == "" || tokenFile == "" {
		return nil, errors.New("the scrape configuration needs the paths of a CA file and a token file")
	}
	targets, metrics := m.relabelings("source_labels", "target_label")
	return toYAML(fields{"scrape_configs": []any{fields{
		"job_name": probeJob, "honor_labels": false, "metrics_path": "/probe", "params": probeParams(),
		"relabel_configs": targets, "metric_relabel_configs": metrics,
		"kubernetes_sd_configs": []any{fields{
			"role": "pod", "api_server": m.monitoring.APIServer, "namespaces": probeNamespaces(),
			"authorization": fields{"credentials_file": tokenFile},
			"tls_config":    fields{"ca_file": caFile},
		}},
	}}})
}

// MonitoringObjects returns the probe and the alerts as a ScrapeConfig and a PrometheusRule of the
// Prometheus operator, for the control plane's namespace in the hosting cluster.
func (m *Manifests) MonitoringObjects(namespace string) []Object {
	targets, metrics := m.relabelings("sourceLabels", "targetLabel")
	objects := []Object{
		custom("ScrapeConfig", namespace, "shoot-"+probeJob, fields{
			"honorLabels": false, "metricsPath": "/probe", "params": probeParams(),
			"relabelings": targets, "metricRelabelings": metrics,
			"kubernetesSDConfigs": []any{fields{
				"role": "Pod", "apiServer": m.monitoring.APIServer, "namespaces": probeNamespaces(),
				"authorization": fields{"credentials": fields{"name": m.monitoring.TokenSecret, "key": "token"}},
				"tlsConfig":     fields{"ca": fields{"secret": fields{"name": m.monitoring.CASecret, "key": m.monitoring.CAKey}}},
			}},
		}),
		custom("PrometheusRule", namespace, "shoot-"+probeJob, ruleGroups()),
	}
	for _, object := range objects {
		object.SetLabels(map[string]string{"prometheus": "shoot"})
	}
	return objects
}

func probeParams() fields     { return fields{"module": []any{"http_apiserver"}} }
func probeNamespaces() fields { return fields{"names": []any{metav1.NamespaceSystem}} }

# The ScrapeConfig for the vpn2 contract, with the default settings.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata: {name: shoot-tunnel-probe-apiserver-proxy, namespace: shoot--demo, labels: {prometheus: shoot}}
spec:
  honorLabels: false
  metricsPath: /probe
  params: {module: [http_apiserver]}
  kubernetesSDConfigs:
  - role: Pod
    apiServer: https://kube-apiserver
    namespaces: {names: [kube-system]}
    authorization: {credentials: {name: shoot-access-prometheus-shoot, key: token}}
    tlsConfig: {ca: {secret: {name: ca-bundle, key: ca.crt}}}
  relabelings:
  - {action: replace, targetLabel: type, replacement: seed}
  - action: keep
    sourceLabels: [__meta_kubernetes_pod_name, __meta_kubernetes_pod_container_name]
    regex: vpn-shoot-(0|.+-.+);vpn-shoot-init
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_name, __meta_kubernetes_pod_container_name]
    regex: (.+);(.+)
    targetLabel: __param_target
    replacement: https://kube-apiserver:443/api/v1/namespaces/kube-system/pods/${1}/log?container=${2}&tailLines=1
  - {action: replace, sourceLabels: [__param_target], targetLabel: instance}
  - {action: replace, targetLabel: __address__, replacement: "blackbox-exporter:9115"}
  - {action: replace, targetLabel: job, replacement: tunnel-probe-apiserver-proxy}
  metricRelabelings:
  - {action: keep, sourceLabels: [__name__], regex: ^(probe_http_status_code|probe_success)$}

# Input for "promtool test rules". ALERTS lists every alert that fires, so each case also shows
# that the others stay silent.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
- name: healthy
  interval: 1m
  input_series:
  - &deployment {series: 'kube_deployment_status_replicas_available{deployment="vpn-shoot"}', values: 1+0x40}
  - &success {series: 'probe_success{job="tunnel-probe-apiserver-proxy"}', values: 1+0x40}
  - &code {series: 'probe_http_status_code{job="tunnel-probe-apiserver-proxy"}', values: 200+0x40}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 35m, exp_samples: []}

- name: no pods
  interval: 1m
  input_series: [{<<: *deployment, values: 0+0x40}, *success, *code]
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 29m, exp_samples: []}
  - expr: ALERTS
    eval_time: 30m
    exp_samples:
    - value: 1
      labels: 'ALERTS{alertname="VPNShootNoPods",alertstate="firing",deployment="vpn-shoot",service="vpn",severity="critical",type="shoot",visibility="operator"}'

- name: no highly available pods
  interval: 1m
  input_series: [{series: 'kube_statefulset_status_replicas_ready{statefulset="vpn-shoot"}', values: 0+0x40}, *success, *code]
  promql_expr_test:
  - expr: ALERTS
    eval_time: 30m
    exp_samples:
    - value: 1
      labels: 'ALERTS{alertname="VPNHAShootNoPods",alertstate="firing",statefulset="vpn-shoot",service="vpn",severity="critical",type="shoot",visibility="operator"}'

- name: no workload and no probe
  interval: 1m
  input_series: [{series: up, values: 1+0x40}]
  promql_expr_test:
  - expr: ALERTS
    eval_time: 30m
    exp_samples:
    - value: 1
      labels: 'ALERTS{alertname="VPNShootMissing",alertstate="firing",deployment="vpn-shoot",service="vpn",severity="critical",type="shoot",visibility="operator"}'
    - &probeFailed
      value: 1
      labels: 'ALERTS{alertname="VPNProbeAPIServerProxyFailed",alertstate="firing",job="tunnel-probe-apiserver-proxy",service="vpn-test",severity="critical",type="shoot",visibility="all"}'

- name: probe fails
  interval: 1m
  input_series: [*deployment, {<<: *success, values: 0+0x40}, *code]
  promql_expr_test:
  - {expr: ALERTS, eval_time: 30m, exp_samples: [*probeFailed]}

- name: probe gets an error
  interval: 1m
  input_series: [*deployment, *success, {<<: *code, values: 500+0x40}]
  promql_expr_test:
  - {expr: ALERTS, eval_time: 30m, exp_samples: [*probeFailed]}

// Package planekeys creates, renews and rotates every secret of a Kubernetes control plane. It is a
// library with no process of its own. This package holds no code; import the one that you need.
//
// To keep secrets alive in an operator, start with [github.com/planekeys/planekeys/secretsmanager].
// For the whole set of one control plane, pass it the specs from
// [github.com/planekeys/planekeys/secretsmanager/controlplane].
//
// These work on their own:
//
//   - [github.com/planekeys/planekeys/pki]: keys, CAs, certificates, CSRs and PEM.
//   - [github.com/planekeys/planekeys/pki/pkitest]: certificates and TLS configurations for tests.
//   - [github.com/planekeys/planekeys/kubeconfig]: builds, inspects and vets kubeconfigs.
//   - [github.com/planekeys/planekeys/csrapprove]: decides and approves certificate signing requests.
//   - [github.com/planekeys/planekeys/dnszone]: matches hosted zones and admits a cluster's domain.
//   - [github.com/planekeys/planekeys/vpnshoot]: renders and deploys the workload end of a VPN tunnel.
package planekeys

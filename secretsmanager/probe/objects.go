package probe

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// The ConfigMaps in which a cluster hands out its CAs.
const (
	rootCAMap      = "kube-root-ca.crt"
	clusterInfoMap = "cluster-info"
	frontProxyMap  = "extension-apiserver-authentication"
)

// readObjects judges the ConfigMaps and the Nodes, and returns the kubelets that may be dialled.
func (p *prober) readObjects(ctx context.Context, client kubernetes.Interface) (findings []Finding, kubelets []string) {
	findings, kubelets = p.nodes(ctx, client)
	servers := p.trustIn(secretsmanager.BundleName(controlplane.CA))
	return slices.Concat(findings, p.rootCAs(ctx, client, servers), p.clusterInfo(ctx, client, servers), p.frontProxy(ctx, client)), kubelets
}

// judgeBundle is judgeTrust for a PEM bundle. A CA that has expired does no harm there.
func (p *prober) judgeBundle(part Finding, t *trust, pem []byte, cure string) []Finding {
	certs, err := pki.ParseCertificates(pem)
	if err != nil {
		return []Finding{part.about(Accepts, t.secrets...).behind(fmt.Sprintf("its bundle is unreadable: %v", err), cure)}
	}
	var subjects [][]byte
	for _, cert := range certs {
		if p.knownSubjects[string(cert.RawSubject)] || time.Now().Before(cert.NotAfter) {
			subjects = append(subjects, cert.RawSubject)
		}
	}
	return p.judgeTrust(part, t, subjects, cure)
}

// rootCAs judges the bundle that pods mount. Namespaces with equal bundles share their findings.
func (p *prober) rootCAs(ctx context.Context, client kubernetes.Interface, servers *trust) []Finding {
	const cure = "give the controller manager the present files and restart it"
	all := Finding{Part: ConfigMap, Name: "*/" + rootCAMap}
	namespaces := map[string][]string{} // by bundle
	list := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.CoreV1().ConfigMaps("").List(ctx, options)
	})
	err := list.EachListItem(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + rootCAMap}, func(object runtime.Object) error {
		configMap := object.(*corev1.ConfigMap)
		bundle := configMap.Data[corev1.ServiceAccountRootCAKey]
		namespaces[bundle] = append(namespaces[bundle], configMap.Namespace)
		return nil
	})
	switch {
	case err != nil:
		return []Finding{all.about(Accepts, servers.secrets...).failed("list them", err)}
	case len(namespaces) == 0:
		return []Finding{all.about(Accepts, servers.secrets...).current("no namespace has one")}
	}
	var findings []Finding
	for _, bundle := range slices.Sorted(maps.Keys(namespaces)) {
		for _, f := range p.judgeBundle(all, servers, []byte(bundle), cure) {
			if len(namespaces) > 1 {
				f.Reason += fmt.Sprintf(", in %d namespaces such as %q", len(namespaces[bundle]), namespaces[bundle][0])
			}
			findings = append(findings, f)
		}
	}
	return findings
}

// clusterInfo judges the bundle that a joining node is given.
func (p *prober) clusterInfo(ctx context.Context, client kubernetes.Interface, servers *trust) []Finding {
	const cure = "apply it again, as package join does"
	part := Finding{Part: ConfigMap, Name: metav1.NamespacePublic + "/" + clusterInfoMap}.about(Accepts, servers.secrets...)
	configMap, err := client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, clusterInfoMap, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return []Finding{part.current("there is none")}
	case err != nil:
		return []Finding{part.failed("get it", err)}
	}
	config, err := clientcmd.Load([]byte(configMap.Data["kubeconfig"]))
	if err != nil || len(config.Clusters) == 0 {
		return []Finding{part.behind("it has no kubeconfig with a cluster", cure)}
	}
	var findings []Finding
	for _, cluster := range config.Clusters {
		findings = append(findings, p.judgeBundle(part, servers, cluster.CertificateAuthorityData, cure)...)
	}
	return findings
}

// nodes lists what cannot be seen of each Node, and returns the kubelets that may be dialled.
func (p *prober) nodes(ctx context.Context, client kubernetes.Interface) (findings []Finding, kubelets []string) {
	secrets := p.kubeletCAs()
	list := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.CoreV1().Nodes().List(ctx, options)
	})
	list.PageBufferSize = 1 // Nodes are large
	err := list.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		node := object.(*corev1.Node)
		part := Finding{Part: Node, Name: node.Name}
		findings = append(findings, part.about(Uses, secrets...).
			unseen("its kubelet's client certificate, and the bundle in its kubeconfig, cannot be seen", cureKubelet))
		if address, allowed := p.kubeletOf(node); allowed {
			kubelets = append(kubelets, address)
		} else {
			findings = append(findings, part.about(Presents, secrets...).
				unseen("it has no address that the probe may dial", "add it to NodeRanges or Kubelets"))
		}
		return nil
	})
	if err != nil {
		findings = append(findings, Finding{Part: Node, Name: "*"}.about(Presents, secrets...).failed("list them", err))
	}
	return findings, kubelets
}

// kubeletOf returns an address of a Node that the caller has given or allows. A Node reports its
// own addresses, so none is dialled on its word alone.
func (p *prober) kubeletOf(node *corev1.Node) (address string, allowed bool) {
	port := int(node.Status.DaemonEndpoints.KubeletEndpoint.Port)
	if port == 0 {
		port = kubeletPort
	}
	var inRange []string
	for _, reported := range node.Status.Addresses {
		host, err := hostname.Host(reported.Address)
		if err != nil {
			continue
		}
		address := net.JoinHostPort(host, strconv.Itoa(port))
		if _, given := slices.BinarySearch(p.Kubelets, address); given {
			return address, true
		}
		ip, isIP := hostname.IP(host)
		if isIP && slices.ContainsFunc(p.nodeRanges, func(allowed netip.Prefix) bool { return allowed.Contains(ip) }) {
			inRange = append(inRange, address)
		}
	}
	if len(inRange) == 0 {
		return "", false
	}
	return inRange[0], true
}

package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// DropOldCAs ends the trust of aggregated API servers in CAs that were dropped. Call it after every rollout.
//
// They read their CAs from the ConfigMap kube-system/extension-apiserver-authentication, where API
// servers leave a CA until it expires. If it holds a dropped one, and every API server is seen to be
// current, DropOldCAs deletes it, and the API servers write it anew at once. Otherwise it changes
// nothing. The login needs the right to delete that ConfigMap, which [RBAC] does not give.
func (c Cluster) DropOldCAs(ctx context.Context, present *secretsmanager.Result) error {
	p, err := newProber(present, c)
	if err != nil {
		return err
	}
	if len(p.APIServers) == 0 {
		return errors.New("probe: field APIServers: is required")
	}
	for _, address := range p.APIServers {
		findings, _ := p.askServer(ctx, p.apiServers, address)
		if slices.ContainsFunc(findings, func(f Finding) bool { return f.State != Current }) {
			return ctx.Err() // that server may put the old CA back, and the gate names it
		}
	}
	p.withClient(p.APIServers[0], func(_ *rest.Config, client kubernetes.Interface) {
		configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
		var configMap *corev1.ConfigMap
		configMap, err = configMaps.Get(ctx, frontProxyMap, metav1.GetOptions{})
		if err == nil && slices.ContainsFunc(p.judgeFrontProxy(configMap), acceptsDropped) {
			err = configMaps.Delete(ctx, frontProxyMap, metav1.DeleteOptions{})
		}
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("probe: cannot drop the old CAs from the ConfigMap %s: %w", frontProxyPart().Name, err)
	}
	return nil
}

func acceptsDropped(f Finding) bool { return f.Check == Refuses && f.State == Behind }

func frontProxyPart() Finding {
	return Finding{Part: ConfigMap, Name: metav1.NamespaceSystem + "/" + frontProxyMap}
}

// frontProxy judges the bundles with which aggregated API servers verify their clients.
func (p *prober) frontProxy(ctx context.Context, client kubernetes.Interface) []Finding {
	configMap, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, frontProxyMap, metav1.GetOptions{})
	if err != nil {
		return []Finding{frontProxyPart().about(Accepts, p.apiServers.clients.secrets...).failed("get it", err)}
	}
	return p.judgeFrontProxy(configMap)
}

func (p *prober) judgeFrontProxy(configMap *corev1.ConfigMap) []Finding {
	const cure = "the API servers add to it once they have the present files"
	clients, proxies := p.trustIn(p.clientBundle()), p.trustIn(secretsmanager.BundleName(controlplane.FrontProxyCA))
	findings := slices.Concat(
		p.judgeBundle(frontProxyPart(), clients, []byte(configMap.Data["client-ca-file"]), cure),
		p.judgeBundle(frontProxyPart(), proxies, []byte(configMap.Data["requestheader-client-ca-file"]), cure),
	)
	for i, f := range findings {
		if acceptsDropped(f) {
			findings[i].Cure = "delete it once all API servers have the present files, as Cluster.DropOldCAs does, and they write it anew"
		}
	}
	return findings
}

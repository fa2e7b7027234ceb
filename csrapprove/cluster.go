package csrapprove

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http/httptrace"
	"sync/atomic"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

const (
	csrResource      = "certificatesigningrequests"
	apiServerService = "kubernetes"
	clusterInfoName  = "cluster-info"
)

// cluster is the source that asks the API server.
type cluster struct {
	client      Client
	nodes       corelisters.NodeLister
	nodesSynced cache.InformerSynced
}

func (c *cluster) review(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, subresource string) (bool, string, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: csr.Spec.Username, UID: csr.Spec.UID, Groups: csr.Spec.Groups,
		Extra: make(map[string]authorizationv1.ExtraValue, len(csr.Spec.Extra)),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: certificatesv1.GroupName, Resource: csrResource, Subresource: subresource,
		},
	}
	for key, values := range csr.Spec.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	// An authorization webhook then sees the review that kube-controller-manager sends.
	if csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName {
		spec.ResourceAttributes.Version = "*"
	}
	answer, err := c.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return false, "", err
	}
	return answer.Status.Allowed && !answer.Status.Denied, answer.Status.Reason, nil
}

func (c *cluster) apiServer(ctx context.Context) (*Facts, error) {
	facts, core := &Facts{}, c.client.CoreV1()
	// The connection that carries this request shows the serving certificate.
	var certificate atomic.Pointer[x509.Certificate]
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if conn, ok := info.Conn.(*tls.Conn); ok && len(conn.ConnectionState().PeerCertificates) > 0 {
			certificate.Store(conn.ConnectionState().PeerCertificates[0])
		}
	}})
	var err error
	if facts.APIServer, err = orNil(core.Services(metav1.NamespaceDefault).Get(traced, apiServerService, metav1.GetOptions{})); err != nil {
		return nil, err
	}
	facts.APIServerCertificate = certificate.Load()
	if facts.ClusterInfo, err = orNil(core.ConfigMaps(metav1.NamespacePublic).Get(ctx, clusterInfoName, metav1.GetOptions{})); err != nil {
		return nil, err
	}
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + apiServerService}
	endpoints, err := c.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(ctx, ofService)
	if err != nil {
		return nil, err
	}
	facts.APIServerEndpoints = endpoints.Items
	return facts, nil
}

func (c *cluster) node(ctx context.Context, name string) (*NodeIndex, error) {
	node, err := orNil(c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
	return IndexNodes(node), err
}

func (c *cluster) allNodes(ctx context.Context) (*NodeIndex, error) {
	if c.nodes != nil {
		if !c.nodesSynced() {
			return nil, errors.New("the cache has not synced")
		}
		nodes, err := c.nodes.List(labels.Everything())
		return IndexNodes(nodes...), err
	}
	list, err := c.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes := make([]*corev1.Node, len(list.Items))
	for i := range nodes {
		nodes[i] = &list.Items[i]
	}
	return IndexNodes(nodes...), nil
}

// orNil turns an object that does not exist into nil.
func orNil[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

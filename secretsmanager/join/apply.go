package join

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/planekeys/planekeys/internal/retry"
)

// versionsAnnotation of cluster-info has the latest [Cluster.Versions] that were applied.
const versionsAnnotation = "planekeys.dev/ca-versions"

// Apply sets up the cluster's side of joining: the objects of [RBAC], a Secret for each token, and
// cluster-info. The client must be an administrator's.
//
// Call it again in each phase of a rotation, with or without tokens. It signs cluster-info with
// every token that the cluster has, whoever made it, in the same write that changes the CAs. So
// discovery never pauses, and needs no controller. It deletes its own tokens once they have expired.
// To revoke one sooner, pass it with Expires in the past.
//
// What is already right is not written, and several callers may run at once.
func Apply(ctx context.Context, client kubernetes.Interface, cluster Cluster, tokens ...Token) error {
	cluster, err := cluster.normalize()
	if err != nil {
		return err
	}
	wanted, err := secretsOf(tokens)
	if err != nil {
		return err
	}
	core := client.CoreV1()
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	backoff := wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 1}
	err = retry.OnError(backoff, lostRace, func() error {
		// This is read before the tokens, so that its version also stands for the tokens that others have signed with.
		info, err := readInfo(ctx, core, cluster)
		if err != nil {
			return err
		}
		versions, err := cluster.advanceVersions([]byte(info.Annotations[versionsAnnotation]), "the annotation "+versionsAnnotation+" of cluster-info")
		if err != nil {
			return err
		}
		signers, err := storeTokens(ctx, core.Secrets(metav1.NamespaceSystem), wanted)
		if err != nil {
			return err
		}
		next, err := cluster.Info(signers...)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, versionsAnnotation, string(versions))
		return writeInfo(ctx, core.ConfigMaps(metav1.NamespacePublic), info, next)
	})
	if err != nil {
		return err
	}
	return applyRBAC(ctx, client.RbacV1())
}

// readInfo returns the stored cluster-info, or an empty one with no name. It refuses that of another cluster.
func readInfo(ctx context.Context, core coreclient.CoreV1Interface, cluster Cluster) (*corev1.ConfigMap, error) {
	info, err := core.ConfigMaps(metav1.NamespacePublic).Get(ctx, bootstrapapi.ConfigMapClusterInfo, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read cluster-info: %w", err)
	}
	published := publishedCAs(info)
	if len(published) == 0 || slices.ContainsFunc(published, cluster.CAs.has) {
		return info, nil
	}
	// Every CA is new, as after a leak. The API server says here which ones it really accepts.
	accepted, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cluster-info has none of the given CAs, and the API server's own cannot be read: %w", err)
	}
	if !readable([]byte(accepted.Data["client-ca-file"])).has(cluster.ClientSigner[0]) {
		return nil, errors.New("nothing is written, since neither cluster-info nor the API server has one of the given CAs: " +
			"check that the client is for this cluster, and that the API servers run on this result")
	}
	return info, nil
}

func publishedCAs(info *corev1.ConfigMap) Certificates {
	config, err := clientcmd.Load([]byte(info.Data[bootstrapapi.KubeConfigKey]))
	if err != nil {
		return nil // it is damaged, and will be replaced
	}
	var cas Certificates
	for _, cluster := range config.Clusters {
		cas = append(cas, readable(cluster.CertificateAuthorityData)...)
	}
	return cas
}

// writeInfo replaces the kubeconfig, the signatures and the versions, and keeps whatever others have added.
func writeInfo(ctx context.Context, configMaps coreclient.ConfigMapInterface, stored, next *corev1.ConfigMap) (err error) {
	for key, value := range stored.Data {
		if key != bootstrapapi.KubeConfigKey && !strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) {
			next.Data[key] = value
		}
	}
	versions := next.Annotations[versionsAnnotation]
	switch {
	case stored.Name == "":
		_, err = configMaps.Create(ctx, next, metav1.CreateOptions{})
	case !maps.Equal(stored.Data, next.Data) || stored.Annotations[versionsAnnotation] != versions:
		stored.Data = next.Data
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, versionsAnnotation, versions)
		_, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write cluster-info: %w", err)
	}
	return nil
}

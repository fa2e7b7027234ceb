package join

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/internal/atomicfile"
)

// trustPlace is a file or a kubeconfig's entry, with the CAs that it has and those that it should have.
type trustPlace struct {
	have, want Certificates
	write      func() error
}

// updateTrust gives each place its CAs. Either kubeconfig may be nil.
func (u *update) updateTrust(ctx context.Context, conf, bootstrap *kubeconfigFile) error {
	kubeconfigs := slices.DeleteFunc([]*kubeconfigFile{conf, bootstrap}, func(f *kubeconfigFile) bool { return f == nil })
	versionsPath := filepath.Join(u.Dir, versionsFile)
	recorded, err := readIfPresent(versionsPath)
	if err != nil {
		return err
	}
	versions, err := u.cluster.advanceVersions(recorded, versionsPath)
	if err != nil {
		return err
	}
	places, err := u.trustPlaces(kubeconfigs)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(places, func(p trustPlace) bool { return !p.want.hasAll(p.have) }) {
		server := &clientcmdapi.Cluster{Server: u.cluster.Server}
		if len(kubeconfigs) > 0 {
			server = kubeconfigs[0].cluster
		}
		if err := u.checkServer(ctx, server); err != nil {
			return fmt.Errorf("nothing is changed, since the kubelet would lose a CA and the given ones do not reach %s; "+
				"check that they are this cluster's, and that the API servers run on them: %w", server.Server, err)
		}
	}
	// The versions go first, so that they are never behind the files.
	if !bytes.Equal(recorded, versions) {
		if err := atomicfile.Write(versionsPath, versions, 0o644); err != nil {
			return err
		}
	}
	for _, place := range places {
		if !place.have.sameAs(place.want) {
			if err := place.write(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *update) trustPlaces(kubeconfigs []*kubeconfigFile) ([]trustPlace, error) {
	var places []trustPlace
	for path, want := range map[string]Certificates{u.caFile: u.cluster.CAs, u.ClientCAFile: u.cluster.CallerCAs} {
		have, err := readIfPresent(path)
		if err != nil {
			return nil, err
		}
		places = append(places, trustPlace{readable(have), want, func() error { return u.writeIfChanged(path, want.pem(), 0o644) }})
	}
	for _, f := range kubeconfigs {
		if len(f.cluster.CertificateAuthorityData) == 0 && f.resolve(f.cluster.CertificateAuthority) == u.caFile {
			continue
		}
		have, err := f.content(f.cluster.CertificateAuthorityData, f.cluster.CertificateAuthority)
		if err != nil {
			return nil, err
		}
		// Any other file may have other readers, so it stays as it is.
		places = append(places, trustPlace{readable(have), u.cluster.CAs, func() error {
			f.cluster.CertificateAuthority, f.cluster.CertificateAuthorityData = "", u.cluster.CAs.pem()
			return u.save(f)
		}})
	}
	return places, nil
}

// checkServer returns nil if the cluster's CAs verify the server. Any answer shows that, even a refusal.
func (u *update) checkServer(ctx context.Context, server *clientcmdapi.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, u.Timeout)
	defer cancel()
	return u.connect(server, rest.Config{}, func(client kubernetes.Interface) error {
		err := client.CoreV1().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
		if _, answered := errors.AsType[*apierrors.StatusError](err); answered {
			return nil
		}
		return err
	})
}

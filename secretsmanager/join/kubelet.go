package join

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/planekeys/planekeys/internal/atomicfile"
)

// ErrTokenNeeded is wrapped by the error of [UpdateKubelet] for a node that has no credential which
// the cluster accepts: it is new, or it has missed a whole rotation, or its CA was replaced after a
// leak. Call again with [Kubelet.Token].
var ErrTokenNeeded = errors.New("the node needs a bootstrap token")

// The files that UpdateKubelet keeps for itself in [Kubelet.Dir].
const (
	lockFile     = ".planekeys-kubelet-lock"
	restartFile  = ".planekeys-kubelet-restart"       // exists from the first change until the kubelet has restarted
	versionsFile = ".planekeys-kubelet-versions.json" // has the latest Cluster.Versions
)

// Kubelet says where a kubelet has its files, and how to restart it. The paths default to kubeadm's.
// They must be the same for the caller and the kubelet, since one file refers to another.
type Kubelet struct {
	// Restart starts or restarts the kubelet, as "systemctl restart kubelet" does. It is required.
	Restart func(ctx context.Context) error `json:"-"`

	// Dir defaults to /etc/kubernetes. Its pki/ca.crt gets [Cluster.CAs].
	Dir string
	// Kubeconfig and BootstrapKubeconfig are the kubelet's flags of those names. They default to
	// kubelet.conf and bootstrap-kubelet.conf in Dir.
	Kubeconfig, BootstrapKubeconfig string
	// ClientCAFile is the kubelet's authentication.x509.clientCAFile, which gets [Cluster.CallerCAs].
	// It defaults to pki/ca.crt in Dir, so it is required where those are not the cluster's CAs.
	ClientCAFile string
	// CertDir is the kubelet's --cert-dir, and defaults to /var/lib/kubelet/pki.
	CertDir string

	// Token is used only if the node has no certificate that the cluster accepts.
	Token Token
	// Timeout limits the wait for the API server, and for each certificate. It defaults to one minute.
	Timeout time.Duration
}

// UpdateKubelet brings the files of the kubelet on this machine to the cluster's present phase, and
// restarts it if that has changed any. It works for workers and control-plane nodes, with
// rotateCertificates on or off. Call it once the control plane runs on the phase.
//
//   - Trust: it puts the cluster's CAs into the CA files and the kubeconfigs. Before it drops a CA,
//     it checks that the remaining ones verify the API server.
//   - Certificates: it replaces a client or serving certificate that is not from the present signer,
//     or is in the last tenth of its life. It asks for the new one as the kubelet would, with a new key
//     and the node's own credential. The old one stays in use until the new one has been issued.
//   - Joining: for a node that has no certificate yet, it writes the bootstrap kubeconfig from
//     [Kubelet.Token]. The kubelet does the rest.
//
// After an error or a crash, call it again. A restart that was left undone is made then.
func UpdateKubelet(ctx context.Context, cluster Cluster, kubelet Kubelet) error {
	u, err := newUpdate(cluster, kubelet)
	if err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(u.Dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(u.Dir, lockFile))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { _ = lock.Close() }()
	// A kubelet whose certificate is still awaited needs its new trust all the same.
	return errors.Join(u.updateFiles(ctx), u.restartIfDue(ctx))
}

// update is one call of UpdateKubelet, with all defaults filled in.
type update struct {
	Kubelet
	cluster Cluster
	caFile  string
}

func newUpdate(cluster Cluster, k Kubelet) (*update, error) {
	cluster, err := cluster.normalize()
	switch {
	case err != nil:
		return nil, err
	case k.Restart == nil:
		return nil, errors.New("field Restart: is required, since a kubelet reads its trust only when it starts")
	case k.Timeout < 0:
		return nil, fmt.Errorf("field Timeout: %v is negative", k.Timeout)
	}
	u := &update{Kubelet: k, cluster: cluster}
	u.Timeout = cmp.Or(u.Timeout, time.Minute)
	absolute := func(path, fallback string) string {
		path, absErr := filepath.Abs(cmp.Or(path, fallback))
		err = cmp.Or(err, absErr)
		return path
	}
	u.Dir, u.CertDir = absolute(k.Dir, "/etc/kubernetes"), absolute(k.CertDir, "/var/lib/kubelet/pki")
	u.caFile = filepath.Join(u.Dir, "pki", "ca.crt")
	u.ClientCAFile = absolute(k.ClientCAFile, u.caFile)
	u.Kubeconfig = absolute(k.Kubeconfig, filepath.Join(u.Dir, "kubelet.conf"))
	u.BootstrapKubeconfig = absolute(k.BootstrapKubeconfig, filepath.Join(u.Dir, "bootstrap-kubelet.conf"))
	switch {
	case err != nil:
		return nil, err
	case u.ClientCAFile == u.caFile && !cluster.CallerCAs.sameAs(cluster.CAs):
		return nil, errors.New("field ClientCAFile: must be another file than pki/ca.crt, since this cluster has a CA of its own for callers of kubelets")
	case u.Token.isZero() && isAbsent(u.Kubeconfig) && isAbsent(u.BootstrapKubeconfig):
		return nil, fmt.Errorf("there is no %s: check the path, or else %w", u.Kubeconfig, ErrTokenNeeded)
	}
	return u, nil
}

func (u *update) updateFiles(ctx context.Context) error {
	conf, err := readKubeconfig(u.Kubeconfig)
	if err != nil {
		return err
	}
	bootstrap, err := readKubeconfig(u.BootstrapKubeconfig)
	if err != nil {
		return err
	}
	client, err := u.readClientPairs(conf)
	if err != nil {
		return err
	}
	joining := client.best() == nil
	var invitation []byte
	if joining && !u.Token.isZero() {
		if invitation, err = u.cluster.BootstrapKubeconfig(u.Token); err != nil {
			return err
		}
	}
	if err := u.updateTrust(ctx, conf, bootstrap); err != nil {
		return err
	}
	if invitation != nil {
		return u.writeIfChanged(u.BootstrapKubeconfig, invitation, 0o600)
	}
	if joining && bootstrap == nil && conf != nil && !conf.hasOtherCredential() {
		return fmt.Errorf("%s leads to no certificate, so %w", conf.path, ErrTokenNeeded)
	}
	if joining {
		return nil
	}
	credential, err := u.updateClient(ctx, conf, client)
	if err != nil {
		return fmt.Errorf("renew the kubelet's client certificate: %w", err)
	}
	if err := u.updateServing(ctx, conf, credential); err != nil {
		return fmt.Errorf("renew the kubelet's serving certificate: %w", err)
	}
	return nil
}

// markRestart comes before each change, so that no crash can lose the restart that it needs.
func (u *update) markRestart() error {
	return atomicfile.Write(filepath.Join(u.Dir, restartFile), nil, 0o600)
}

func (u *update) restartIfDue(ctx context.Context) error {
	mark := filepath.Join(u.Dir, restartFile)
	if isAbsent(mark) {
		return nil
	}
	if err := u.Restart(ctx); err != nil {
		return fmt.Errorf("restart the kubelet: %w", err)
	}
	return os.Remove(mark)
}

func (u *update) writeIfChanged(path string, data []byte, mode fs.FileMode) error {
	if old, err := readIfPresent(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := u.markRestart(); err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, mode)
}

func isAbsent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// readIfPresent returns nil for a file that does not exist. It reads no more than it takes for the
// parsers to refuse a file as over their limit.
func readIfPresent(path string) ([]byte, error) {
	const limit = 1 << 20
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit+1))
}

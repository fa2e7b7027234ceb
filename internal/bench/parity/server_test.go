package parity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kms/pkg/service"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
)

// plainKMS speaks the protocol of a KMS, and hides nothing.
type plainKMS struct{}

func (plainKMS) Decrypt(_ context.Context, _ string, req *service.DecryptRequest) ([]byte, error) {
	return req.Ciphertext, nil
}

func (plainKMS) Encrypt(_ context.Context, _ string, data []byte) (*service.EncryptResponse, error) {
	return &service.EncryptResponse{Ciphertext: data, KeyID: "1"}, nil
}

func (plainKMS) Status(context.Context) (*service.StatusResponse, error) {
	return &service.StatusResponse{Version: "v2", Healthz: "ok", KeyID: "1"}, nil
}

// startKMS returns the path of the socket.
func startKMS(t *testing.T) string {
	socket := filepath.Join(t.TempDir(), "kms")
	server, stopped := service.NewGRPCService(socket, time.Minute, plainKMS{}), make(chan error, 1)
	go func() { stopped <- server.ListenAndServe() }()
	testenv.Await(t, nil, func() error {
		_, err := os.Stat(socket)
		return err
	})
	t.Cleanup(func() {
		server.Close()
		<-stopped
	})
	return socket
}

func TestEachPhaseAwayFromAKMSStartsAServer(t *testing.T) {
	file := fmt.Appendf(nil, `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
		{"resources": ["secrets", "configmaps"], "providers": [{"kms": {"apiVersion": "v2", "name": "vault", "endpoint": "unix://%s"}}]}]}`, startKMS(t))
	spec := secretsmanager.EncryptionKeySpec{Name: "encryption", Provider: "secretbox", Resources: []string{"secrets", "events"}}
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	_, err = manager.Adopt(t.Context(), secretsmanager.Adoption{Spec: spec, Data: secretsmanager.Material{secretsmanager.DataEncryptionConfig: file}})
	require.NoError(t, err)

	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch} {
		t.Run(string(phase), func(t *testing.T) {
			result, err := manager.Rotate(t.Context(), secretsmanager.Rotation{ID: "local", Names: []string{spec.Name}, To: phase}, spec)
			require.NoError(t, err)
			path := filepath.Join(t.TempDir(), "encryption.yaml")
			require.NoError(t, os.WriteFile(path, result.Data(spec.Name)[secretsmanager.DataEncryptionConfig], 0o600))

			core := testenv.StartCluster(t, testenv.Options{APIServerFlags: []string{"--encryption-provider-config=" + path}}).Client.CoreV1()
			name := metav1.ObjectMeta{Name: "a"}
			_, errSecret := core.Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: name}, metav1.CreateOptions{})
			_, errConfigMap := core.ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: name}, metav1.CreateOptions{})
			require.NoError(t, errors.Join(errSecret, errConfigMap))
		})
	}
}

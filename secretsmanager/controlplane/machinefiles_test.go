package controlplane_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

const rolloutPath = ".planekeys-rollout.json"

func everyComponent() []string {
	return []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"}
}

func filesOf(t *testing.T, cp *fixture, machine string) *controlplane.MachineFiles {
	t.Helper()
	files, err := controlplane.FilesOf(cp.Config, cp.Result, machine)
	require.NoError(t, err)
	return files
}

func write(t *testing.T, cp *fixture, machine, dir string) controlplane.Rollout {
	t.Helper()
	rollout, err := filesOf(t, cp, machine).Write(dir)
	require.NoError(t, err)
	return rollout
}

func rollOut(t *testing.T, cp *fixture, machine, dir string) controlplane.Rollout {
	t.Helper()
	rollout := write(t, cp, machine, dir)
	require.NoError(t, filesOf(t, cp, machine).MarkRolledOut(dir))
	return rollout
}

func TestAMachineGetsOnlyTheKeysThatItReads(t *testing.T) {
	t.Parallel()
	const always = `encryption-config.yaml static-tokens.csv pki/sa.key kubelet.conf controller-manager.conf scheduler.conf
		pki/apiserver.key pki/apiserver-kubelet-client.key pki/apiserver-etcd-client.key pki/front-proxy-client.key
		pki/etcd/server.key pki/etcd/peer.key pki/etcd/healthcheck-client.key `
	for signers, extraCAs := range map[string][]string{
		"pki/ca.key":                    nil,
		"pki/client-ca.key":             {"client-ca", "admin-ca", "etcd-peer-ca"},
		"pki/ca.key pki/kubelet-ca.key": {"kubelet-ca"},
	} {
		config, dir := machinesConfig(2), t.TempDir()
		config.ExtraCAs, config.Machines[1].Dir = extraCAs, dir
		cp := controlplanetest.New(t, config)
		write(t, cp, "cp2", dir)
		files, written := filesOf(t, cp, "cp2"), filesIn(t, dir)
		var private []string
		for _, f := range files.Files {
			assert.Equal(t, written[f.Path].data, string(f.Data()), f.Path)
			assert.Equal(t, written[f.Path].info.Mode(), f.Mode, f.Path)
			if f.Mode == 0o600 {
				private = append(private, f.Path)
			} else {
				assert.NotContains(t, string(f.Data()), "PRIVATE KEY", f.Path)
			}
		}
		assert.ElementsMatch(t, strings.Fields(always+signers), private)
		assert.Len(t, written, len(files.Files)+2, "only the versions and the rollout are not among the values")
		assert.Equal(t, string(cp.Data("etcd-peer.cp2")["tls.key"]), written["pki/etcd/peer.key"].data)
		for _, flag := range slices.Concat(files.Flags.Etcd, files.Flags.APIServer, files.Flags.ControllerManager, files.Flags.Scheduler) {
			if _, value, _ := strings.Cut(flag, "="); filepath.IsAbs(value) {
				assert.FileExists(t, value)
			}
		}
	}
}

func TestAnotherMachinesDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t, machinesConfig(2)), t.TempDir()
	write(t, cp, "cp2", dir)
	refused := func(err error) {
		t.Helper()
		assert.ErrorIs(t, err, secretsmanager.ErrRefused)
		assert.ErrorContains(t, err, `"cp2"`)
	}
	other := filesOf(t, cp, "cp1")
	before := filesIn(t, dir)
	refused(controlplane.WriteAdmin(dir, cp.Result))
	assert.ErrorContains(t, controlplane.WriteKubeadm(dir, cp.Result), "FilesOf")
	cp.Config.Machines, cp.Config.NodeName = nil, "cp2"
	refused(controlplane.WriteKubeadm(dir, cp.Generate()))
	assert.Empty(t, touchedSince(t, dir, before))

	// Each of these says whose directory it is, so kubeadm's own is known too.
	cp.Config.NodeName = "cp1"
	cp.Generate()
	for _, evidence := range []string{".planekeys-machine", "kubelet.conf", "pki/etcd/peer.crt"} {
		before := filesIn(t, dir)
		_, err := other.Write(dir)
		refused(err)
		refused(other.MarkRolledOut(dir))
		refused(controlplane.WriteKubeadm(dir, cp.Result))
		assert.Empty(t, touchedSince(t, dir, before))
		require.NoError(t, os.Remove(filepath.Join(dir, evidence)))
	}
	assert.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
}

func TestMachineFilesNeverOverwriteAnUnknownRoot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, controlplanetest.New(t, machinesConfig(1)), "cp1", dir)
	before := filesIn(t, dir)
	_, err := filesOf(t, controlplanetest.New(t, machinesConfig(1)), "cp1").Write(dir)
	var unknown *controlplane.UnknownRootError
	assert.ErrorAs(t, err, &unknown)
	assert.ErrorAs(t, controlplane.CheckKubeadm(t.Context(), dir, secretsmanager.NewMemoryStore()), &unknown)
	assert.Empty(t, touchedSince(t, dir, before))

	_, err = new(controlplane.MachineFiles).Write(dir)
	assert.ErrorContains(t, err, "FilesOf")
}

func TestWriteAdminHasTheRootsAndNoMachine(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t, machinesConfig(2)), t.TempDir()
	require.NoError(t, controlplane.WriteAdmin(dir, cp.Result))
	files := filesIn(t, dir)
	for _, path := range []string{"admin.conf", "super-admin.conf", "ssh/id", "pki/etcd/ca.key", "pki/front-proxy-ca.key"} {
		assert.Contains(t, files, path)
	}
	assert.NotContains(t, files, "pki/apiserver.key")
	assert.NotContains(t, files, "kubelet.conf")
}

func TestEveryMachineGetsTheRolloutOfARotation(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, machinesConfig(2))
	first, second := t.TempDir(), t.TempDir()
	assert.Equal(t, controlplane.Rollout{Restart: everyComponent(), Reload: []string{"sshd"}}, rollOut(t, cp, "cp1", first))
	rollOut(t, cp, "cp2", second)
	for _, root := range []string{"etcd-ca", "ca", "front-proxy-ca", "service-account-key", "encryption-key", "ssh-keypair"} {
		for _, to := range []secretsmanager.Phase{"trust", "switch", "done"} {
			shipped := filesOf(t, cp, "cp2").Checksums
			ofPass := controlplane.RolloutOf(cp.Rotate(phase(to, root)))
			rollout := rollOut(t, cp, "cp1", first)
			assert.Equal(t, ofPass.Restart, rollout.Restart, "%s at %s", root, to)
			assert.Subset(t, rollout.Reload, ofPass.Reload, "%s at %s", root, to)

			require.Empty(t, cp.Generate().Changed())
			assert.Equal(t, rollout, filesOf(t, cp, "cp2").RolloutSince(shipped), "%s at %s", root, to)
			assert.Equal(t, rollout, rollOut(t, cp, "cp2", second), "%s at %s", root, to)
			assert.Zero(t, write(t, cp, "cp2", second))
			if root == "etcd-ca" {
				assert.Equal(t, []string{"etcd", "kube-apiserver"}, rollout.Restart, to)
			}
		}
	}
}

func TestARolloutStaysPendingUntilItIsMarked(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t), t.TempDir()
	rollOut(t, cp, "", dir)
	original := filesOf(t, cp, "").Checksums
	both := controlplane.Rollout{Restart: []string{"etcd", "kube-apiserver"}}

	cp.Rotate(phase("trust", "etcd-ca"))
	assert.Equal(t, both, write(t, cp, "", dir))
	cp.Generate()
	assert.Equal(t, both, write(t, cp, "", dir), "after a crash")

	// etcd may have restarted on the bundle of the aborted rotation.
	cp.Rotate(phase("aborted", "etcd-ca"))
	require.Equal(t, original, filesOf(t, cp, "").Checksums)
	assert.Equal(t, both, write(t, cp, "", dir))

	require.NoError(t, filesOf(t, cp, "").MarkRolledOut(dir, "etcd"))
	assert.Equal(t, []string{"kube-apiserver"}, write(t, cp, "", dir).Restart)
	assert.ErrorContains(t, filesOf(t, cp, "").MarkRolledOut(dir, "apiserver"), `"apiserver" is not one of`)
	rollOut(t, cp, "", dir)

	before := filesIn(t, dir)
	assert.Zero(t, rollOut(t, cp, "", dir))
	assert.Empty(t, touchedSince(t, dir, before))

	cp.Config.VerifyKubelets = true
	assert.Equal(t, controlplane.Rollout{Restart: []string{"kube-apiserver"}}, rollOut(t, cp, "", dir), "a new flag")
	for _, damage := range []string{"{", "null", `{"etcd":1}`} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, rolloutPath), []byte(damage), 0o600))
		assert.Equal(t, everyComponent(), rollOut(t, cp, "", dir).Restart)
	}
}

// Passes, writes, crashes and unasked restarts come in any order. etcd reads its bundle when it starts.
func TestNoRestartIsEverMissed(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	cp, dir := controlplanetest.New(t, machinesConfig(1)), t.TempDir()
	rollOut(t, cp, "cp1", dir)
	onDisk := func() string { return filesIn(t, dir)["pki/etcd/ca.crt"].data }
	loaded, rotation, stale := onDisk(), secretsmanager.Rotation{Names: []string{"etcd-ca"}, To: "done"}, 0
	for i := range 80 {
		if random.IntN(2) == 0 {
			next := map[secretsmanager.Phase][]secretsmanager.Phase{"trust": {"switch", "aborted"}, "switch": {"done"}}[rotation.To]
			if next == nil {
				next, rotation.ID = []secretsmanager.Phase{"trust"}, fmt.Sprint("r", i)
			}
			rotation.To = next[random.IntN(len(next))]
			cp.Rotate(rotation)
		}
		restart := slices.Contains(write(t, cp, "cp1", dir).Restart, "etcd")
		if loaded != onDisk() {
			stale++
			require.True(t, restart, "step %d", i)
		}
		switch random.IntN(3) {
		case 0: // a restart that nobody records
			loaded = onDisk()
		case 1:
			loaded = onDisk()
			require.NoError(t, filesOf(t, cp, "cp1").MarkRolledOut(dir, "etcd"))
		}
	}
	assert.Greater(t, stale, 20)
}

func TestRenewalRestartsOnlyWhatCannotReload(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t, machinesConfig(2)), t.TempDir()
	rollOut(t, cp, "cp1", dir)
	cp.Clock.Step(300 * 24 * time.Hour)
	want := controlplane.Rollout{Restart: everyComponent()[1:], Reload: []string{"etcd"}}
	assert.Equal(t, want, controlplane.RolloutOf(cp.Generate()))
	assert.Equal(t, want, write(t, cp, "cp1", dir))
}

func TestOneMachineGrowsInItsOwnDirectory(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t, controlplane.Config{Endpoint: "api.example.com:6443", NodeName: "cp1"}), t.TempDir()
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
	cp.Config = machinesConfig(2)
	assert.ElementsMatch(t, append(secretsOfMachine("cp1"), secretsOfMachine("cp2")...), cp.Generate().Changed())
	assert.Equal(t, everyComponent(), write(t, cp, "cp1", dir).Restart)
	deleted, err := cp.Manager.Cleanup(t.Context(), cp.Specs)
	require.NoError(t, err)
	assert.ElementsMatch(t, secretsOfMachine(""), deletedNames(deleted))
}

func TestFilesAndFixturesShowNoSecret(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, machinesConfig(1))
	files := filesOf(t, cp, "cp1")
	key := files.Files[slices.IndexFunc(files.Files, func(f controlplane.File) bool { return f.Path == "pki/sa.key" })]
	var log bytes.Buffer
	for _, value := range []any{files, *files, files.Files, key, &key, cp, *cp, struct{ hidden any }{*files}} {
		_, _ = fmt.Fprintf(&log, "%v %+v %#v %s %q %x", value, value, value, value, value, value)
		require.NoError(t, json.NewEncoder(&log).Encode(value))
		slog.New(slog.NewJSONHandler(&log, nil)).Info("", "value", value)
		slog.New(slog.NewTextHandler(&log, nil)).Info("", "value", value)
	}
	require.Contains(t, log.String(), "pki/sa.key")
	start := key.Data()[:24]
	for _, form := range []string{"PRIVATE", base64.StdEncoding.EncodeToString(start), fmt.Sprintf("%x", start), strings.Trim(fmt.Sprintf("%d", start), "[]")} {
		assert.NotContains(t, log.String(), form)
	}
}

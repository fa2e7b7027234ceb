package machine

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// manifestCheck finds the flags of a directory's static pods that would fail on its next files, or
// would miss a new key.
type manifestCheck struct {
	dir *staticpod.Dir
	// next has the files of the layout as they will be, by path.
	next contents
	// rotating has the root of each file that will get a key which does not exist yet.
	rotating map[string]string
	faults   []fault
}

// fault is a reason not to write a file of the layout.
type fault struct{ path, reason string }

// CheckManifests returns an error if the static pods of dir could not follow a rotation of the roots.
// With no roots it checks all.
func CheckManifests(dir fs.FS, roots []string) error {
	pods, err := staticpod.Read(dir)
	if err != nil {
		return fmt.Errorf("%w: %w", secretsmanager.ErrRefused, err)
	}
	next, rotating := contents{}, map[string]string{}
	for _, f := range layout() {
		// Before the first write, the directory lacks the files that kubeadm does not have.
		if data := pods.Peek(f.path); data != nil || !f.optional {
			next[f.path] = data
		}
		if f.versioned() && (len(roots) == 0 || slices.Contains(roots, f.secret)) {
			rotating[f.path] = f.secret
		}
	}
	return refusalOf(manifestFaults(pods, next, rotating))
}

// manifestFaults says why the static pods could not run on the next files, with a remedy for each reason.
func manifestFaults(pods *staticpod.Dir, next contents, rotating map[string]string) []fault {
	c := &manifestCheck{dir: pods, next: next, rotating: rotating}
	for _, file := range c.dir.Files() {
		c.checkFile(file)
	}
	c.checkEncryptionIsRead()
	c.checkAllowedName(staticpod.APIServer, "requestheader-allowed-names", declare.FrontProxyClient)
	c.checkAllowedName(staticpod.Etcd, "peer-cert-allowed-cn", declare.EtcdPeer)
	c.checkHosts(staticpod.APIServer, "etcd-servers", declare.EtcdServer)
	c.checkHosts(staticpod.Etcd, "advertise-client-urls", declare.EtcdServer)
	c.checkHosts(staticpod.Etcd, "initial-advertise-peer-urls", declare.EtcdPeer)
	return c.faults
}

func refusalOf(faults []fault) error {
	if len(faults) == 0 {
		return nil
	}
	var reasons []string
	for _, f := range faults {
		reasons = append(reasons, f.reason)
	}
	return fmt.Errorf("%w: the static pods must change first (for kubeadm, also in extraArgs and extraVolumes, or an upgrade undoes it):\n%s",
		secretsmanager.ErrRefused, strings.Join(reasons, "\n"))
}

func (c *manifestCheck) refuse(path, format string, args ...any) {
	c.faults = append(c.faults, fault{path, fmt.Sprintf(format, args...)})
}

// reads returns the file of the layout that a flag reads, or "" for a file of someone else's.
func (c *manifestCheck) reads(file staticpod.File) string {
	return c.dir.Which(file, slices.Sorted(maps.Keys(c.next))...)
}

func (c *manifestCheck) checkFile(file staticpod.File) {
	path := c.reads(file)
	if path != "" && !file.Mounted {
		c.refuse(path, "%s: no volume of the pod holds that file, so mount its directory", file)
	}
	if path == EncryptionFile && file.Alone && reloadsEncryption(c.dir) && c.getsEncryptionKey() {
		c.refuse(path, "%s is mounted as a single file, so the automatic reload would miss the new key: mount its directory", file)
	}
	if path != "" && signsWith(file.Flag, "cert") && len(c.nextKeys(path)) > 1 {
		c.refuseBundleAsSigner(file, path)
		return
	}
	for _, wanted := range c.candidates(file) {
		if wanted != path && c.missesKey(file, wanted) {
			c.refuse(wanted, "%s would not get the new key in %s: %s", file, wanted, c.remedy(file.Flag, wanted))
			return
		}
	}
	if path == "" {
		c.checkIssuerStays(file)
		c.checkPairStaysWhole(file)
	}
}

// checkPairStaysWhole covers a certificate or key of someone else's whose other half is in the layout.
func (c *manifestCheck) checkPairStaysWhole(file staticpod.File) {
	duty := DutyOf(file.Flag)
	if !duty.Leaf || strings.HasSuffix(file.Name, "kubeconfig") {
		return
	}
	for _, other := range c.dir.Files() {
		path := c.reads(other)
		if path != "" && slices.Equal(DutyOf(other.Flag).Secrets, duty.Secrets) && Lacks(KeysIn(c.dir.Peek(path)), KeysIn(c.next[path])) {
			c.refuse(path, "%s would no longer match %s: %s", file, path, c.remedy(file.Flag, duty.Paths[0]))
		}
	}
}

func (c *manifestCheck) refuseBundleAsSigner(file staticpod.File, bundle string) {
	signer := strings.TrimSuffix(bundle, ".crt") + signerSuffix
	remedy := c.remedy(file.Flag, signer)
	if c.dir.Peek(signer) == nil {
		remedy = fmt.Sprintf("copy the signing certificate of %s to %s, and %s", bundle, signer, remedy)
	}
	c.refuse(bundle, "%s would be a bundle, on which the controller manager exits: %s", file, remedy)
}

func (c *manifestCheck) remedy(flag staticpod.Flag, path string) string {
	podPath, mounted := c.dir.PodPath(flag.Component, path)
	remedy := fmt.Sprintf("set --%s=%s", flag.Name, podPath)
	if strings.HasSuffix(flag.Name, "kubeconfig") || strings.HasSuffix(flag.Name, "config-file") {
		remedy = fmt.Sprintf("have that kubeconfig refer to %s as its certificate-authority", podPath)
	}
	if !mounted {
		remedy += fmt.Sprintf(", and mount the directory %s in the pod", filepath.Dir(podPath))
	}
	return remedy
}

// candidates returns the files of roots that a flag's file may stand for.
func (c *manifestCheck) candidates(file staticpod.File) []string {
	if duty := DutyOf(file.Flag); !duty.Leaf {
		if i := slices.IndexFunc(duty.Paths, c.writes); i >= 0 {
			return duty.Paths[i : i+1]
		}
	}
	content := c.dir.Content(file)
	_, notCertificates := pki.ParseCertificates(content)
	isLeaf := notCertificates == nil && ChainIn(content) != nil
	switch {
	case c.reads(file) != "" || content == nil || isLeaf:
		return nil
	case signsWith(file.Flag, "cert"):
		return c.caFiles(signerSuffix)
	case signsWith(file.Flag, "key"):
		return c.caFiles(".key")
	}
	return c.caFiles(".crt")
}

func (c *manifestCheck) writes(path string) bool {
	_, ok := c.next[path]
	return ok
}

func (c *manifestCheck) caFiles(suffix string) []string {
	all := dutyOfCAs(suffix, declare.CA, declare.FrontProxyCA, declare.EtcdCA, declare.ClientCA, declare.KubeletCA, declare.EtcdPeerCA)
	return slices.DeleteFunc(all.Paths, func(path string) bool { return !c.writes(path) })
}

// missesKey reports whether a flag that reads another file than the wanted one would lack a key of it.
func (c *manifestCheck) missesKey(file staticpod.File, wanted string) bool {
	before, after := c.keysIn(wanted, c.dir.Peek(wanted)), c.nextKeys(wanted)
	content := c.dir.Content(file)
	present := c.keysIn(wanted, content)
	isCopy := slices.ContainsFunc(present, func(key string) bool { return slices.Contains(before, key) || slices.Contains(after, key) })
	switch {
	case c.reads(file) == "" && content == nil:
		// The file is out of sight, so it is taken to hold what the layout's did until now.
		present = before
		if len(before) == 0 && c.rotating[wanted] == "" {
			return false
		}
	case c.reads(file) == "" && !isCopy:
		return false
	}
	// A flag that is repeated reads all of its files.
	for _, other := range c.dir.Files() {
		if other.Component != file.Component || other.Name != file.Name {
			continue
		}
		if path := c.reads(other); path == "" {
			present = append(present, c.keysIn(wanted, c.dir.Content(other))...)
		} else {
			present = append(present, c.nextKeys(path)...)
		}
	}
	return Lacks(present, after)
}

// nextKeys returns the keys that a file of the layout will have.
func (c *manifestCheck) nextKeys(path string) []string {
	keys := c.keysIn(path, c.next[path])
	root, rotates := c.rotating[path]
	if !rotates {
		return keys
	}
	if holdsOneKey := strings.HasSuffix(path, signerSuffix) || strings.HasSuffix(path, ".key"); holdsOneKey {
		keys = nil
	}
	return append(keys, "the successor of "+root)
}

// keysIn reads content in the format of a file of the layout. Of tokens, only those count whose users
// the directory already knows, so that adding a user never holds a write up.
func (c *manifestCheck) keysIn(path string, content []byte) []string {
	if path != TokensFile {
		return KeysIn(content)
	}
	known := tokensByUser(c.dir.Peek(TokensFile))
	var tokens []string
	for user, own := range tokensByUser(content) {
		if known[user] != nil {
			tokens = append(tokens, own...)
		}
	}
	return tokens
}

// checkIssuerStays covers a certificate that one of the CAs issued outside the set.
func (c *manifestCheck) checkIssuerStays(file staticpod.File) {
	chain := ChainIn(c.dir.Content(file))
	for _, bundle := range c.caFiles(".crt") {
		if IssuedUnder(c.dir.Peek(bundle), chain) && !IssuedUnder(c.next[bundle], chain) {
			c.refuse(bundle, "%s has a certificate whose CA would leave %s: have the new CA issue it again", file, bundle)
		}
	}
}

// checkEncryptionIsRead keeps a rotation from seeming to encrypt a cluster whose API server reads no configuration.
func (c *manifestCheck) checkEncryptionIsRead() {
	flag := c.dir.Flag(staticpod.APIServer, encryptionFlag)
	if !c.dir.Has(staticpod.APIServer) || flag.Value != "" {
		return
	}
	if c.getsEncryptionKey() {
		c.refuse(EncryptionFile, "%s has no --%s, so the new key would encrypt nothing: %s", staticpod.Manifest(flag.Component), flag.Name, c.remedy(flag, EncryptionFile))
	}
}

func (c *manifestCheck) getsEncryptionKey() bool {
	before := KeysIn(c.dir.Peek(EncryptionFile))
	isFirstWrite := len(before) == 0 && c.rotating[EncryptionFile] == ""
	return !isFirstWrite && Lacks(before, c.nextKeys(EncryptionFile))
}

// reloadsEncryption reports whether the API server's manifest has it watch its encryption configuration.
func reloadsEncryption(pods *staticpod.Dir) bool {
	return pods.IsOn(staticpod.APIServer, encryptionFlag+"-automatic-reload")
}

func (c *manifestCheck) checkAllowedName(component, flag, role string) {
	path := BasePath(role) + ".crt"
	allowed, before, after := c.dir.List(component, flag), ChainIn(c.dir.Peek(path)), ChainIn(c.next[path])
	if before == nil || after == nil || !slices.Contains(allowed, before[0].Subject.CommonName) {
		return
	}
	if name := after[0].Subject.CommonName; !slices.Contains(allowed, name) {
		c.refuse(path, "%s would not admit %q, the new name in %s: add it there, or set User in Config.Roles[%q]", c.dir.Flag(component, flag), name, path, role)
	}
}

func (c *manifestCheck) checkHosts(component, flag, role string) {
	path := BasePath(role) + ".crt"
	before, after := ChainIn(c.dir.Peek(path)), ChainIn(c.next[path])
	if before == nil || after == nil {
		return
	}
	for _, url := range c.dir.List(component, flag) {
		endpoint, err := hostname.ParseEndpoint(url)
		if err == nil && before[0].VerifyHostname(endpoint.Host) == nil && after[0].VerifyHostname(endpoint.Host) != nil {
			c.refuse(path, "%s has the host %q, which %s would lose: add it to Config.EtcdHosts", c.dir.Flag(component, flag), endpoint.Host, path)
		}
	}
}

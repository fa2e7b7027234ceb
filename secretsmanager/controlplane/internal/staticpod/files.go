package staticpod

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// maxPath is the longest path that Linux opens.
const maxPath = 4096

// File is a file that a flag names. The flag's Value is its path in the container.
type File struct {
	Flag
	// Mounted is false if no volume brings the file into the container.
	Mounted bool
	// Alone means that the volume is this one file, so the container never sees it replaced.
	Alone bool
	// HostPath is the path on the host.
	HostPath string
}

// Files returns the files of every flag that counts.
func (d *Dir) Files() []File {
	var files []File
	for _, component := range components() {
		files = append(files, d.pods[component].files()...)
	}
	return files
}

func (p pod) files() []File {
	last := map[string]int{}
	for i, flag := range p.flags {
		last[flag.Name] = i
	}
	var files []File
	for i, flag := range p.flags {
		repeats := flag.Name == "service-account-key-file" || flag.Name == "tls-sni-cert-key"
		if !repeats && i != last[flag.Name] {
			continue
		}
		// --tls-sni-cert-key has the form CERT,KEY:NAMES.
		paths, _, _ := strings.Cut(flag.Value, ":")
		for name := range strings.SplitSeq(paths, ",") {
			if path.IsAbs(name) && len(name) <= maxPath {
				files = append(files, p.file(Flag{flag.Component, flag.Name, path.Clean(name)}))
			}
		}
	}
	return files
}

// file follows the innermost mount that holds the flag's file.
func (p pod) file(flag Flag) File {
	for parent := flag.Value; ; parent = path.Dir(parent) {
		if hostPath, ok := p.mounts[parent]; ok {
			return File{flag, true, parent == flag.Value, path.Join(hostPath, strings.TrimPrefix(flag.Value, parent))}
		}
		if parent == "/" {
			return File{flag, false, false, flag.Value}
		}
	}
}

// findRoots learns where the directory is on the host, since it may be a copy. kubeadm keeps its
// kubeconfigs in /etc/kubernetes wherever the certificates are.
func (d *Dir) findRoots() {
	for _, file := range d.Files() {
		for _, landmark := range []string{"/pki/apiserver.crt", "/pki/sa.key", "/pki/etcd/server.crt"} {
			if root, ok := strings.CutSuffix(file.HostPath, landmark); ok && d.roots == nil {
				d.roots = append(d.roots, root)
			}
		}
	}
	d.roots = append(d.roots, "/etc/kubernetes")
}

// HostPath returns where a file of the directory is on the host.
func (d *Dir) HostPath(name string) string { return path.Join(d.roots[0], name) }

// inside returns the name in the directory for a path on the host, or that path if it is outside.
func (d *Dir) inside(hostPath string) string {
	for _, root := range d.roots {
		if name, ok := strings.CutPrefix(hostPath, root+"/"); ok {
			return name
		}
	}
	return hostPath
}

// resolve follows the symbolic links of the directory. It returns an absolute path once they lead out of it.
func (d *Dir) resolve(name string) string {
	const maxLinks = 40 // as in Linux
	for range maxLinks {
		link, target := d.firstLink(name)
		if link == "" {
			break
		}
		if !path.IsAbs(target) {
			target = path.Join(d.HostPath(path.Dir(link)), target)
		}
		name = d.inside(path.Join(target, strings.TrimPrefix(name, link)))
	}
	return name
}

func (d *Dir) firstLink(name string) (link, target string) {
	if path.IsAbs(name) {
		return "", ""
	}
	for element := range strings.SplitSeq(name, "/") {
		link = path.Join(link, element)
		if target, err := fs.ReadLink(d.FS, link); err == nil {
			return link, target
		}
	}
	return "", ""
}

// Which returns the one of the directory's files that a flag reads, or "" if it reads none of them.
func (d *Dir) Which(file File, names ...string) string {
	read := d.resolve(d.inside(file.HostPath))
	if i := slices.IndexFunc(names, func(name string) bool { return d.resolve(name) == read }); i >= 0 {
		return names[i]
	}
	return ""
}

// Content returns what a flag's file holds, or nil if it is outside the directory or unreadable.
func (d *Dir) Content(file File) []byte { return d.Peek(d.inside(file.HostPath)) }

// Peek returns a file of the directory, or nil if it is missing or unreadable.
func (d *Dir) Peek(name string) []byte {
	data, err := ReadFile(d.FS, name)
	if err != nil {
		return nil
	}
	return data
}

// PodPath returns where a component's container sees a file of the directory. If no volume holds the
// file, it returns the path on the host, and false.
func (d *Dir) PodPath(component, name string) (podPath string, mounted bool) {
	mounts := d.pods[component].mounts
	for _, hostPath := range []string{d.HostPath(name), d.HostPath(d.resolve(name))} {
		for _, mountPath := range slices.Sorted(maps.Keys(mounts)) {
			if rest, ok := strings.CutPrefix(hostPath+"/", mounts[mountPath]+"/"); ok {
				return path.Join(mountPath, rest), true
			}
		}
	}
	return d.HostPath(name), false
}

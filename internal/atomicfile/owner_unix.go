//go:build unix

package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// keepOwner gives a new file the owner and group of the one at path, if there is one. A process that
// may not do so goes on only if the same users can read the new file all the same.
func keepOwner(file *os.File, path string, mode fs.FileMode) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	old := info.Sys().(*syscall.Stat_t)
	readByAll := mode&0o004 != 0
	readByUsAlone := int(old.Uid) == os.Geteuid() && mode&0o040 == 0
	if err := file.Chown(int(old.Uid), int(old.Gid)); err != nil && !readByAll && !readByUsAlone {
		return fmt.Errorf("it belongs to user %d and group %d, so write it as that user or as root: %w", old.Uid, old.Gid, err)
	}
	return nil
}

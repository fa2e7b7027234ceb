//go:build !unix

package atomicfile

import (
	"io/fs"
	"os"
)

// keepOwner does nothing where a new file takes its permissions from its directory.
func keepOwner(*os.File, string, fs.FileMode) error { return nil }

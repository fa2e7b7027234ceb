// Package yamlfile holds what the readers of YAML files with secrets in them share: a size limit that
// aliases cannot get around, and errors that quote nothing of the file.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the limit for a file.
const MaxSize = 1 << 20

// CheckSize holds a file to [MaxSize], also as it will be once its aliases are expanded. The error
// continues a sentence that starts with the file's name.
func CheckSize(data []byte) error {
	if len(data) > MaxSize {
		return fmt.Errorf("has %d bytes, and so is over the limit of 1 MiB", len(data))
	}
	if !bytes.Contains(data, []byte("&")) || !bytes.Contains(data, []byte("*")) {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return fmt.Errorf("cannot be read: %s", Cause(err))
	}
	size := 0
	for pending := []*yaml.Node{&document}; len(pending) > 0; {
		node := pending[len(pending)-1]
		pending = append(pending[:len(pending)-1], node.Content...)
		if node.Alias != nil {
			pending = append(pending, node.Alias)
		}
		if size += len(node.Value) + len(node.Content); size > MaxSize {
			return errors.New("is over the limit of 1 MiB with its YAML aliases expanded")
		}
	}
	return nil
}

// safeCause matches the parts of the parsers' errors that hold no values from the input. A word of
// up to 15 letters is a field's name, since no key is that short.
var safeCause = regexp.MustCompile(`yaml: line \d+: [a-zA-Z ',:<>%\]}-]+$|^yaml: [a-zA-Z0-9 -]+$|illegal base64 data|` +
	`line \d+: key ("[a-zA-Z]{1,15}" already set)?|duplicate name "[^"]{0,100}"|cannot unmarshal \w+ into Go struct field [\w.-]+|` +
	`no kind "[^"]{0,40}" is registered for version "[^"]{0,60}"`)

// Cause returns as much of a parser's error as is safe to show. The whole of it can quote entries
// with their credentials.
func Cause(err error) string {
	if cause := safeCause.FindString(err.Error()); cause != "" {
		return cause
	}
	return "it is not a YAML or JSON object of the right kind; if it is base64, decode it first"
}

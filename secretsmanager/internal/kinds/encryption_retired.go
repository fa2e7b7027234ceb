package kinds

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// dataShortKey stands in for dataEncryptionKey in a retired generation whose file differs from an
// earlier one in its key alone. It holds the key's name, its secret and the hash of that file's form,
// with spaces between them. Retired keys are only ever purged together, so the earlier file stays.
const dataShortKey = "short-key"

// keyLines matches a key in a file that we wrote, if its name and secret needed no quotes.
var keyLines = regexp.MustCompile(`(?m)- name: ([\w-]+)\n( +secret: )([\w+/=]+)$`)

// form is an encryption configuration that has one key, with that key left out.
type form []byte

func (f form) hash() string { return record.ShortHash(f) }

// with takes a name and a secret in which there is no "$".
func (f form) with(key encryptionconfig.Key) []byte {
	return keyLines.ReplaceAll(f, []byte("- name: "+key.Name+"\n${2}"+key.Secret))
}

// formOf parts a file into its form and its key. It reports false unless they give the same file again.
func formOf(file []byte) (form, encryptionconfig.Key, bool) {
	match := keyLines.FindSubmatch(file)
	if match == nil {
		return nil, encryptionconfig.Key{}, false
	}
	key := encryptionconfig.Key{Name: string(match[1]), Secret: string(match[3])}
	blank := form(form(file).with(encryptionconfig.Key{Name: "name", Secret: "secret"}))
	return blank, key, bytes.Equal(blank.with(key), file)
}

// Shorten keeps one whole file of each form among the retired generations.
func (encryption) Shorten(retired []*generation[encryptionconfig.Config]) {
	kept := map[string]bool{}
	for _, g := range retired {
		blank, key, ok := formOf(g.Data[dataEncryptionKey])
		if !ok || len(g.Data) > 1 {
			continue
		}
		hash := blank.hash()
		if kept[hash] {
			g.Data = record.Data{dataShortKey: fmt.Appendf(nil, "%s %s %s", key.Name, key.Secret, hash)}
		}
		kept[hash] = true
	}
}

func readShortKey(value []byte) (key encryptionconfig.Key, formHash string) {
	key.Name, formHash, _ = strings.Cut(string(value), " ")
	key.Secret, formHash, _ = strings.Cut(formHash, " ")
	return key, formHash
}

// wholeEncryptionKeys undoes Shorten. It goes by the ends of the data keys, since the remains of a
// damaged record are one generation whose data keys still have their prefixes. A short key whose
// form is lost stays as it is.
func wholeEncryptionKeys(retired []record.Data) {
	forms := map[string]form{}
	for _, data := range retired {
		for _, file := range data {
			if blank, _, ok := formOf(file); ok {
				forms[blank.hash()] = blank
			}
		}
	}
	for _, data := range retired {
		for name, value := range maps.Clone(data) {
			prefix, isShort := strings.CutSuffix(name, dataShortKey)
			if key, hash := readShortKey(value); isShort && forms[hash] != nil {
				delete(data, name)
				data[prefix+dataEncryptionKey] = forms[hash].with(key)
			}
		}
	}
}

// keyNamesOf returns the names of the keys in a generation, which may be retired.
func keyNamesOf(data record.Data) []string {
	if value, isShort := data[dataShortKey]; isShort {
		key, _ := readShortKey(value)
		return []string{key.Name}
	}
	config, _ := encryptionconfig.ParseStored(data[dataEncryptionKey]) // What is unreadable has no names.
	return config.KeyNames()
}

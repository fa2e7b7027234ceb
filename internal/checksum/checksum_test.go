package checksum_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planekeys/planekeys/internal/checksum"
)

func TestData(t *testing.T) {
	const (
		oneTwo = "33b675636da5dcc86ec847b38c08fa49ff1cace9749931e0a5d4dfdbdedd808a"
		empty  = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	)
	pair := func(k1, v1, k2, v2 string) string {
		return checksum.Data(map[string][]byte{k1: []byte(v1), k2: []byte(v2)})
	}
	assert.Equal(t, oneTwo, pair("a", "1", "b", "2"))
	assert.Equal(t, oneTwo, pair("a", "2", "Z", "1"), "keys sort bytewise, and their names are not hashed")
	assert.NotEqual(t, oneTwo, pair("a", "2", "b", "1"))
	assert.NotEqual(t, oneTwo, pair("a", "12", "b", ""))
	assert.Equal(t, empty, checksum.Data(nil))
	assert.NotEqual(t, empty, checksum.Data(map[string][]byte{"a": nil}))
}

func BenchmarkData(b *testing.B) {
	for _, keys := range []int{3, 30, 1024} {
		data := map[string][]byte{}
		for i := range keys {
			data[fmt.Sprint(i)] = make([]byte, 1024)
		}
		b.Run(fmt.Sprintf("KiB=%d", keys), func(b *testing.B) {
			b.SetBytes(int64(keys) * 1024)
			for b.Loop() {
				checksum.Data(data)
			}
		})
	}
}

package dirstore_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	store, err := dirstore.New(filepath.Join(dir, "state"))
	if err != nil {
		panic(err)
	}
	// Most programs give the store to secretsmanager.New and never call it themselves.
	_, err = store.Create(context.Background(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "join-token"},
		Data:       map[string][]byte{"token": []byte("example")},
	})
	if err != nil {
		panic(err)
	}
	files, _ := filepath.Glob(filepath.Join(dir, "state", "*.json"))
	fmt.Println(filepath.Base(files[0]))
	// Output: join-token.json
}

package dirstore_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/planekeys/planekeys/secretsmanager"
)

func fill(b *testing.B, store secretsmanager.Store, secrets, writers int) {
	var group errgroup.Group
	group.SetLimit(writers)
	for i := range secrets {
		group.Go(func() error {
			_, err := store.Create(b.Context(), secret(fmt.Sprint("secret-", i), strings.Repeat("x", 1500)))
			return err
		})
	}
	require.NoError(b, group.Wait())
}

func BenchmarkList(b *testing.B) {
	for _, n := range []int{36, 360, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			dir := b.TempDir()
			kept := open(b, dir)
			fill(b, kept, n, 16)
			for _, mode := range []string{"again", "first"} {
				b.Run(mode, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						store := kept
						if mode == "first" {
							store = open(b, dir)
						}
						if list, err := store.List(b.Context(), "set"); err != nil || len(list) != n {
							b.Fatal(len(list), err)
						}
					}
				})
			}
		})
	}
}

func BenchmarkCreate36(b *testing.B) {
	for _, writers := range []int{1, 16} {
		b.Run(fmt.Sprint("writers=", writers), func(b *testing.B) {
			for b.Loop() {
				fill(b, open(b, b.TempDir()), 36, writers)
			}
		})
	}
}

// Command consumer uses the library from a module of its own.
package main

import (
	"context"
	"log"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

func main() {
	specs := must(controlplane.Specs(controlplane.Config{Endpoint: "api.example.com"}))
	manager := must(secretsmanager.New(must(dirstore.New("state"))))
	log.Print(must(manager.Generate(context.Background(), specs...)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

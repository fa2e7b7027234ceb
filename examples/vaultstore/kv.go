package vaultstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	vault "github.com/hashicorp/vault/api"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/secretsmanager"
)

// kv is one folder of a mount. It uses the client's raw calls, because the others turn a missing
// mount into a missing key, which would tell the manager that there never was a CA.
type kv struct {
	client        *vault.Client
	mount, prefix string
}

func (k kv) path(api, name string) string { return path.Join(k.mount, api, k.prefix, name) }

func checkName(name string) error {
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		return fmt.Errorf("name %q: %s", name, strings.Join(problems, "; "))
	}
	return nil
}

// get returns the "data" of a reply, and whether the status was 404. A 404 passes only in the two
// forms that the KV engine gives: with an empty list of errors, or with data about a deleted version.
func get[T any](ctx context.Context, client *vault.Client, path string, query map[string][]string) (data T, missing bool, err error) {
	response, err := client.Logical().ReadRawWithDataWithContext(ctx, path, query)
	if response == nil {
		return data, false, err
	}
	defer response.Body.Close()
	missing = response.StatusCode == http.StatusNotFound
	if err != nil && !missing {
		return data, false, err
	}
	var reply struct {
		Data   *T       `json:"data"`
		Errors []string `json:"errors"`
	}
	switch decodeErr := response.DecodeJSON(&reply); {
	case decodeErr == nil && reply.Data != nil:
		return *reply.Data, missing, nil
	case decodeErr == nil && missing && reply.Errors != nil && len(reply.Errors) == 0:
		return data, true, nil
	}
	return data, false, errors.Join(fmt.Errorf("the reply for %s is not the KV engine's", path), err, ctx.Err())
}

func (k kv) put(ctx context.Context, path string, body map[string]any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	response, err := k.client.Logical().WriteRawWithContext(ctx, path, encoded)
	if response != nil {
		defer response.Body.Close()
	}
	return err
}

func (k kv) checkMount(ctx context.Context) error {
	config, _, err := get[struct {
		DeleteAfter string `json:"delete_version_after"`
	}](ctx, k.client, k.mount+"/config", nil)
	switch {
	case err != nil:
		return err
	case config.DeleteAfter == "":
		return errors.New("it is not a KV version 2 engine")
	case config.DeleteAfter != "0s":
		return fmt.Errorf("its delete_version_after would delete each CA after %s", config.DeleteAfter)
	}
	return nil
}

// list returns the names in the folder. It leaves out folders, and keys that no secret could have.
func (k kv) list(ctx context.Context) ([]string, error) {
	folder, _, err := get[struct {
		Keys []string `json:"keys"`
	}](ctx, k.client, k.path("metadata", ""), map[string][]string{"list": {"true"}})
	return slices.DeleteFunc(folder.Keys, func(key string) bool { return checkName(key) != nil }), err
}

func (k kv) read(ctx context.Context, name string) (entry, error) {
	if err := checkName(name); err != nil {
		return entry{}, err
	}
	newest, missing, err := get[struct {
		Data     json.RawMessage `json:"data"`
		Metadata struct {
			Version   int  `json:"version"`
			Destroyed bool `json:"destroyed"`
		} `json:"metadata"`
	}](ctx, k.client, k.path("data", name), nil)
	return entry{name: name, version: newest.Metadata.Version, data: newest.Data, deleted: missing, destroyed: newest.Metadata.Destroyed}, err
}

// configure makes Vault drop a key's old version with each write, so that a retired private key does
// not stay readable, and refuse a write without check-and-set, such as a stray "vault kv put".
func (k kv) configure(ctx context.Context, name string) error {
	return k.put(ctx, k.path("metadata", name), map[string]any{"max_versions": 1, "cas_required": true})
}

// write stores the version after the given one, or returns ErrConflict.
func (k kv) write(ctx context.Context, name string, version int, r *record) error {
	err := k.put(ctx, k.path("data", name), map[string]any{"data": r, "options": map[string]int{"cas": version}})
	// Vault has no code for a conflict: it is a 400, like any other bad request.
	if refusal, ok := errors.AsType[*vault.ResponseError](err); ok && refusal.StatusCode == http.StatusBadRequest &&
		strings.Contains(refusal.Error(), "check-and-set parameter did not match") {
		return fmt.Errorf("%q: %w", name, secretsmanager.ErrConflict)
	}
	return err
}

package reencrypt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/internal/hostname"
)

// scope says which resources must be rewritten. Resources are named as the configuration names them.
type scope struct {
	config          encryptionconfig.Config
	selectors, skip []string
}

// resource is one that must be rewritten, with a server that serves it.
type resource struct {
	schema.GroupVersionResource
	server server
}

func (r resource) name() string { return r.GroupResource().String() }

func newScope(config encryptionconfig.Config, skip []string) (scope, error) {
	s := scope{config: config}
	for _, entry := range config.Entries {
		s.selectors = append(s.selectors, entry.Resources...)
	}
	for i, text := range skip {
		selector, err := encryptionconfig.Resource(hostname.Trim(text))
		if err != nil {
			return scope{}, fmt.Errorf("reencrypt: field Skip[%d]: %w", i, err)
		}
		s.skip = append(s.skip, selector)
	}
	return s, nil
}

// wants reports whether a resource or a wildcard is not skipped, and has a key among its providers.
// Which provider writes does not matter: what is no longer encrypted must be rewritten too.
func (s scope) wants(selector string) bool {
	skips := func(skip string) bool { return encryptionconfig.Covers(skip, selector) }
	hasKey := func(p encryptionconfig.Provider) bool { return p.Identity == nil }
	return !slices.ContainsFunc(s.skip, skips) && slices.ContainsFunc(s.config.ProvidersFor(selector), hasKey)
}

func (s scope) wantsGroup(group string) bool {
	if group == eventsv1.GroupName { // another view of the core group's events
		return false
	}
	return s.wants("*."+group) || slices.ContainsFunc(s.selectors, func(selector string) bool {
		return schema.ParseGroupResource(selector).Group == group && s.wants(selector)
	})
}

// discover returns the wanted resources, and an error for each that it may have missed. It asks all
// servers, since they differ during an upgrade.
func (s scope) discover(ctx context.Context, servers cluster) ([]resource, []error) {
	found := map[string]resource{}
	var errs []error
	for _, server := range servers {
		errs = append(errs, s.discoverOn(ctx, server, found)...)
	}
	if len(errs) == 0 {
		errs = s.unserved(ctx, servers[0], found)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b resource) int { return strings.Compare(a.name(), b.name()) }), errs
}

// discoverOn adds one server's resources to found, each in its most preferred version. Unlike
// client-go's discovery, it obeys ctx and leaves alone the groups that the configuration does.
func (s scope) discoverOn(ctx context.Context, server server, found map[string]resource) (errs []error) {
	var groups metav1.APIGroupList
	if err := retried(ctx, func() error { return server.raw.Get().AbsPath("/apis").Do(ctx).Into(&groups) }); err != nil {
		return []error{fmt.Errorf("discover the groups of %s: %w", server.host, err)}
	}
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: version.Version})
		}
	}
	for _, version := range versions {
		if !s.wantsGroup(version.Group) {
			continue
		}
		path := "/apis"
		if version.Group == "" {
			path = "/api"
		}
		var list metav1.APIResourceList
		if err := retried(ctx, func() error { return server.raw.Get().AbsPath(path, version.String()).Do(ctx).Into(&list) }); err != nil {
			errs = append(errs, fmt.Errorf("discover %s on %s: %w", version, server.host, err))
		}
		for _, api := range list.APIResources {
			r := resource{version.WithResource(api.Name), server}
			// What cannot be both listed and deleted is not in etcd: reviews, bindings, metrics.
			stored := slices.Contains(api.Verbs, "list") && slices.Contains(api.Verbs, "delete") && !strings.Contains(api.Name, "/")
			if _, known := found[r.name()]; stored && !known && s.wants(r.name()) {
				found[r.name()] = r
			}
		}
	}
	return errs
}

// unserved returns an error for each wanted resource that may have objects in etcd although no
// server serves it. A custom resource that has no definition has no objects.
func (s scope) unserved(ctx context.Context, server server, found map[string]resource) (errs []error) {
	missing := func(name string) bool {
		_, served := found[name]
		return !served && s.wants(name)
	}
	custom := false
	for _, selector := range s.selectors {
		named := schema.ParseGroupResource(selector)
		switch {
		case !missing(selector):
		case !scheme.Scheme.IsGroupRegistered(named.Group):
			custom = true
		case named.Resource != "*":
			errs = append(errs, fmt.Errorf("no API server serves %s; turn it on, or name it in Skip if it never had objects", selector))
		}
	}
	if !custom {
		return errs
	}
	definitions := resource{schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}, server}
	err := definitions.pages(ctx, defaultPageSize, func(page []metav1.PartialObjectMetadata) error {
		for _, definition := range page {
			if missing(definition.Name) {
				errs = append(errs, fmt.Errorf("custom resource %s is defined, but no version of it is served", definition.Name))
			}
		}
		return nil
	})
	return append(errs, err)
}

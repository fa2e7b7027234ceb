package encryptionconfig_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/kubernetes/scheme"

	ec "github.com/planekeys/planekeys/internal/encryptionconfig"
)

func TestResourceThatWouldStayPlainIsRefusedWithItsSpelling(t *testing.T) {
	for typed, advice := range map[string]string{
		"secret": `"secrets"`, "Secret": `"secrets"`, "sercets": `"secrets"`, "secrets.v1": `"secrets"`, "secrets.core": `"secrets"`,
		"secrets.core.k8s.io": `"secrets"`, "secrets.k8s.io": `"secrets"`, "secrets.v1.core": `"secrets"`, "config-maps": `"configmaps"`,
		"cm": `"configmaps"`, "configmaps.apps": `"configmaps"`, "deployments": `"deployments.apps"`, "deployment.apps": `"deployments.apps"`,
		"deployments.v1.apps": `"deployments.apps"`, "deployments.apps.v1": `"deployments.apps"`, "deployments.app": `"deployments.apps"`,
		"deployments.apps.k8s.io": `"deployments.apps"`, "ingresses.networking": `"ingresses.networking.k8s.io"`,
		"networkpolicy": `"networkpolicies.networking.k8s.io"`, "ingresses.networking.k8.io": `"ingresses.networking.k8s.io"`,
		"roles.rbac.k8s.io": `"roles.rbac.authorization.k8s.io"`, "roles.authorization.k8s.io": `"roles.rbac.authorization.k8s.io"`,
		"novelties.apps": `"*.apps"`, "*.core": `"*."`, "*.v1": `"*."`, "*.v1.apps": `"*.apps"`, "*.networking": "in full",
		"widgets": "whole group", "widgets.example": "whole group", "componentstatuses": "plural",
		"tokenreviews.authentication.k8s.io": "plural", "*.authorization.k8s.io": "stores no", "*.events.k8s.io": `"events"`,
		"widgets..com": "not a resource", "v1/secrets": "not a resource", "secrets.*": "not a resource", "": "not a resource", "*": "not a resource",
	} {
		_, err := ec.Resource(typed)
		assert.ErrorContains(t, err, advice, typed)
	}
}

func TestCustomResourcesAndWildcardsStayExpressible(t *testing.T) {
	for _, selector := range []string{
		"*.*", "*.", "*.apps", "*.example.com", "*.autoscaling.k8s.io", "widgets.example.com", "secrets.example.com", "sheep.farm.example",
		"services.serving.knative.dev", "gateways.gateway.networking.k8s.io", "volumesnapshots.snapshot.storage.k8s.io",
		"verticalpodautoscalers.autoscaling.k8s.io", "storageversionmigrations.migration.k8s.io", "keycloaks.v1.edp.epam.com",
		"ingresses.networking.internal.knative.dev", "podgroups.scheduling.x-k8s.io", "clusters.cluster.x-k8s.io", "routes.route.openshift.io",
	} {
		got, err := ec.Resource(" " + strings.ToUpper(selector) + "\r\n")
		require.NoError(t, err)
		assert.Equal(t, selector, got)
	}
}

// What can be listed is stored, so this notices when client-go learns of a new resource.
func TestEveryResourceThatClientGoCanListIsKnown(t *testing.T) {
	known := 0
	for list := range scheme.Scheme.AllKnownTypes() {
		kind, isList := strings.CutSuffix(list.Kind, "List")
		if !isList || kind == "" || strings.HasPrefix(kind, "API") || kind == "ComponentStatus" || list.Group == "extensions" || list.Group == "events.k8s.io" {
			continue
		}
		plural, _ := meta.UnsafeGuessKindToResource(list.GroupVersion().WithKind(kind))
		_, err := ec.Resource(plural.GroupResource().String())
		assert.NoError(t, err)
		known++
	}
	assert.Greater(t, known, 60)
}

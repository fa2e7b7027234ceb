package dnszone_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/dnszone"
)

func throughBinding() dnszone.DNS {
	dns := custom()
	dns.SecretName, dns.BindingName = "", "cloud"
	return dns
}

func TestCredentialsComeFromASecretOrThroughABinding(t *testing.T) {
	w := exampleWorld(t)
	assert.Equal(t, custom(), w.admits(web(custom())))
	w.refuses(web(throughBinding()), 403, "binding garden-shop/cloud: not found")
	w.bindings[shop+"/cloud"] = types.NamespacedName{Name: "own"}
	w.admits(web(throughBinding()))
	w.bindings[shop+"/cloud"] = types.NamespacedName{Namespace: "trial", Name: "keys"}
	w.refuses(web(throughBinding()), 403, "secret trial/keys: not found")
	w.secrets["trial/keys"] = w.secrets[shop+"/own"]
	w.admits(web(throughBinding()))

	dns := throughBinding()
	dns.SecretName = "absent"
	w.refuses(web(dns), 403, "secret garden-shop/absent")
	dns.SecretName = "trial/keys"
	w.refuses(web(dns), 422, "dns.secretName")
	w.bindings[shop+"/cloud"] = types.NamespacedName{}
	w.refuses(web(throughBinding()), 403, "points to no secret")
}

func TestOperatorsCredentialsServeNoCustomDomain(t *testing.T) {
	w := newWorld(t)
	w.defaults, _ = dnszone.FromSecrets(defaultSecret("default", aws, "example.com", "Z1", ""))
	w.secrets["garden/default"] = w.secrets[shop+"/own"]
	w.bindings[shop+"/cloud"] = types.NamespacedName{Namespace: "garden", Name: "default"}
	w.refuses(web(throughBinding()), 403, "credentials of a default domain")
}

func TestEveryRequiredKeyNeedsAValue(t *testing.T) {
	mine := dnszone.WithProviders(dnszone.Provider{Name: "Mine", KeySets: [][]dnszone.Key{{{"token", "TOKEN"}}}})
	azure := [][]string{
		{"subscriptionID", "tenantID", "clientID", "clientSecret"},
		{"AZURE_SUBSCRIPTION_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"},
	}
	for provider, sets := range map[string][][]string{
		aws:    {{"accessKeyID", "secretAccessKey"}, {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}},
		google: {{"serviceaccount.json"}},
		"openstack-designate": {
			{"authURL", "domainName", "tenantName", "username", "userDomainName", "password"},
			{"OS_AUTH_URL", "OS_DOMAIN_NAME", "OS_PROJECT_NAME", "OS_USERNAME", "OS_USER_DOMAIN_NAME", "OS_PASSWORD"},
			{"authURL", "applicationCredentialID", "applicationCredentialSecret"},
			{"OS_AUTH_URL", "OS_APPLICATION_CREDENTIAL_NAME", "OS_APPLICATION_CREDENTIAL_SECRET", "OS_USERNAME"},
		},
		alicloud:            {{"accessKeyID", "accessKeySecret"}, {"ACCESS_KEY_ID", "ACCESS_KEY_SECRET"}},
		"azure-dns":         azure,
		"azure-private-dns": azure,
		"cloudflare-dns":    {{"apiToken"}, {"CLOUDFLARE_API_TOKEN"}},
		"mine":              {{"token"}, {"TOKEN"}},
	} {
		w, dns := exampleWorld(t), custom()
		if dns.Provider = provider; provider == alicloud {
			dns.ZoneID = ""
		}
		for _, keys := range sets {
			w.secrets[shop+"/own"] = credentials(keys...)
			w.admits(web(dns), mine)
			for _, key := range keys {
				w.secrets[shop+"/own"] = credentials(keys...)
				w.secrets[shop+"/own"].Data[key] = []byte(" \n")
				for _, named := range keys {
					w.refuses(web(dns), 403, named, mine)
				}
			}
		}
	}
}

func TestUnknownProviderIsRefused(t *testing.T) {
	w, dns := exampleWorld(t), custom()
	dns.Provider = "rfc2136"
	w.refuses(web(dns), 422, "is not one of alicloud-dns, aws-route53")
	w.admits(web(dns), dnszone.WithProviders(dnszone.Provider{Name: "rfc2136"}))
}

func TestLookupFailuresKeepTheirCauseAndAreRetryable(t *testing.T) {
	down := errors.New("connection refused")
	for lookup, dns := range map[string]dnszone.DNS{
		"defaults": {Provider: aws}, "projects": {Provider: aws}, "secrets": custom(), "bindings": throughBinding(),
	} {
		w := exampleWorld(t)
		w.failing[lookup] = down
		err := w.refusal(web(dns), 500, "connection refused")
		require.ErrorIs(t, err, down)
		assert.True(t, apierrors.IsInternalError(err))
		w.failing[lookup] = dnszone.ErrNotReady
		assert.True(t, apierrors.IsServiceUnavailable(w.refusal(web(dns), 503, "not ready")))
	}
}

func TestUserErrorsBecomeTheirAPIStatus(t *testing.T) {
	w := exampleWorld(t)
	assert.True(t, apierrors.IsBadRequest(w.refusal(web(dnszone.DNS{Provider: google}), 400, "garden-shop/web")))
	err := w.refusal(web(dnszone.DNS{}), 422, "dns.provider")
	assert.True(t, apierrors.IsInvalid(err))
	assert.Equal(t, "dns.provider", dnszone.Status(err).Details.Causes[0].Field)
	clear(w.projects)
	assert.True(t, apierrors.IsForbidden(w.refusal(web(dnszone.DNS{Provider: aws}), 403, "project of namespace")))
	assert.Nil(t, dnszone.Status(nil))
	assert.EqualValues(t, 500, dnszone.Status(errors.New("other")).Code)
}

func TestUnchangedAndDeletingClustersPass(t *testing.T) {
	w := exampleWorld(t)
	for _, lookup := range []string{"defaults", "projects", "secrets", "bindings"} {
		w.failing[lookup] = dnszone.ErrNotReady
	}
	old, respelled, deleting := web(custom()), web(custom()), web(throughBinding())
	respelled.DNS.Domain = "WEB.example.org."
	deleting.Deleting = true
	for _, c := range []dnszone.Cluster{old, respelled, deleting} {
		dns, err := w.admitter().Admit(t.Context(), c, &old)
		require.NoError(t, err)
		assert.Equal(t, "web.example.org", dns.Domain)
		require.NoError(t, w.admitter().Validate(t.Context(), c, &old))
	}
	// A client can send a deletion timestamp with a create.
	w.refuses(deleting, 503, "not ready")
}

func TestUpdateCannotMoveACluster(t *testing.T) {
	admitter, old := exampleWorld(t).admitter(), web(custom())
	for field, dns := range map[string]dnszone.DNS{
		"dns.provider": {Provider: google}, "dns.domain": {Domain: "web.bank.example.com"}, "dns.zoneID": {ZoneID: "Z1"},
	} {
		for _, deleting := range []bool{false, true} {
			c := web(dns)
			c.Deleting = deleting
			_, err := admitter.Admit(t.Context(), c, &old)
			requireRefusal(t, err, 422, field+": is immutable")
		}
	}
	old = web(dnszone.DNS{Provider: "unmanaged"})
	_, err := admitter.Admit(t.Context(), web(dnszone.DNS{Provider: "unmanaged", Domain: "example.com"}), &old)
	requireRefusal(t, err, 422, "is itself a default domain")
}

func TestUpdateChecksChangedCredentials(t *testing.T) {
	admitter, old := exampleWorld(t).admitter(), web(custom())
	_, err := admitter.Admit(t.Context(), web(throughBinding()), &old)
	requireRefusal(t, err, 403, "binding")

	old = web(dnszone.DNS{Provider: aws, Domain: "web.shop.example.com", ZoneID: "Z1"})
	_, err = admitter.Admit(t.Context(), web(dnszone.DNS{Provider: aws, BindingName: "absent"}), &old)
	require.NoError(t, err, "a default domain needs no credentials")
}

func TestAdmitPutsBackWhatValidateDemands(t *testing.T) {
	admitter, bare := exampleWorld(t).admitter(), web(dnszone.DNS{Provider: aws})
	old := web(dnszone.DNS{Provider: aws, Domain: "web.shop.example.com", ZoneID: "Z1"})
	dns, err := admitter.Admit(t.Context(), bare, &old)
	require.NoError(t, err)
	assert.Equal(t, old.DNS, dns)
	requireRefusal(t, admitter.Validate(t.Context(), bare, &old), 422, "dns.domain: is required")
	requireRefusal(t, admitter.Validate(t.Context(), bare, nil), 422, "dns.domain: is required")
	requireRefusal(t, admitter.Validate(t.Context(), web(dnszone.DNS{}), nil), 422, "dns.provider")
}

func TestNewDemandsEveryLookupAndSoundProviders(t *testing.T) {
	cases := map[string]func(*dnszone.Lookups){
		"Defaults": func(l *dnszone.Lookups) { l.Defaults = nil }, "Projects": func(l *dnszone.Lookups) { l.Projects = nil },
		"Secrets": func(l *dnszone.Lookups) { l.Secrets = nil }, "Bindings": func(l *dnszone.Lookups) { l.Bindings = nil },
	}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		lookups := exampleWorld(t).lookups()
		cases[name](&lookups)
		_, err := dnszone.New(lookups)
		require.ErrorContains(t, err, name)
	}
	for _, p := range []dnszone.Provider{{}, {Name: "a", KeySets: [][]dnszone.Key{{}}}, {Name: "a", KeySets: [][]dnszone.Key{{{""}}}}} {
		_, err := dnszone.New(exampleWorld(t).lookups(), dnszone.WithProviders(p))
		require.ErrorContains(t, err, "provider")
	}
}

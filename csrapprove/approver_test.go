package csrapprove_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/planekeys/planekeys/csrapprove"
)

const csrs = "certificatesigningrequests"

type fakeCluster struct {
	*fake.Clientset
	t       *testing.T
	answer  authorizationv1.SubjectAccessReviewStatus
	reviews []authorizationv1.SubjectAccessReviewSpec
}

func newFake(t *testing.T, objects ...runtime.Object) *fakeCluster {
	f := &fakeCluster{Clientset: fake.NewSimpleClientset(append(objects, apiServer(), node("a", "a", "10.0.0.1"))...), t: t}
	f.answer.Allowed = true
	f.PrependReactor("create", "subjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		f.reviews = append(f.reviews, action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SubjectAccessReview).Spec)
		return true, &authorizationv1.SubjectAccessReview{Status: f.answer}, nil
	})
	return f
}

// fail makes a call fail so many times.
func (f *fakeCluster) fail(verb, resource string, times int, err error) {
	f.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		times--
		return times >= 0, nil, err
	})
}

func (f *fakeCluster) reconcile(name, want string, opts ...csrapprove.Option) error {
	f.t.Helper()
	f.ClearActions()
	d, err := newApprover(f.t, f, allRules(), opts...).Reconcile(f.t.Context(), name)
	require.Equal(f.t, want, outcome(d), d.Message)
	require.Equal(f.t, d.Verdict == csrapprove.Pending, err != nil)
	return err
}

// calls lists the calls of the last reconcile.
func (f *fakeCluster) calls() string {
	var calls []string
	for _, a := range f.Actions() {
		calls = append(calls, strings.TrimSpace(strings.Replace(a.GetVerb()+" "+a.GetResource().Resource+" "+a.GetSubresource(), csrs, "csr", 1)))
	}
	return strings.Join(calls, ", ")
}

func newApprover(t *testing.T, client csrapprove.Client, rules []csrapprove.Rule, opts ...csrapprove.Option) *csrapprove.Approver {
	approver, err := csrapprove.New(client, rules, opts...)
	require.NoError(t, err)
	return approver
}

func TestReviewCarriesTheWholeRequester(t *testing.T) {
	for subresource, d := range map[string]*draft{"seedclient": seed(), "nodeclient": kubelet()} {
		csr := d.by(token, "g1", "g2").build(t)
		csr.Spec.UID, csr.Spec.Extra = "uid", map[string]certificatesv1.ExtraValue{"scope": {"x"}}
		f := newFake(t, csr)
		require.NoError(t, f.reconcile("csr", approved))
		assert.Equal(t, "get csr, create subjectaccessreviews, update csr approval", f.calls())
		assert.Equal(t, []authorizationv1.SubjectAccessReviewSpec{{
			User: token, UID: "uid", Groups: []string{"g1", "g2"}, Extra: map[string]authorizationv1.ExtraValue{"scope": {"x"}},
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: "create", Group: "certificates.k8s.io", Resource: csrs, Subresource: subresource,
				Version: map[string]string{"nodeclient": "*"}[subresource],
			},
		}}, f.reviews)
	}
}

func TestRefusedReviewStaysPendingAndIsRetried(t *testing.T) {
	f := newFake(t, seed().build(t))
	for _, f.answer = range []authorizationv1.SubjectAccessReviewStatus{{Reason: "no binding"}, {Allowed: true, Denied: true, Reason: "no binding"}} {
		err := f.reconcile("csr", unauthorized)
		require.ErrorIs(t, err, csrapprove.ErrPending)
		require.ErrorContains(t, err, "no binding")
		assert.True(t, csrapprove.Retryable(err))
		assert.NotContains(t, f.calls(), "update")
	}
	f.answer.Denied = false
	require.NoError(t, f.reconcile("csr", approved))
}

func TestAPIErrorIsNeitherYesNorNo(t *testing.T) {
	for call, d := range map[string]*draft{
		"get " + csrs: seed(), "update " + csrs: seed(), "create subjectaccessreviews": kubelet().by("system:node:a"),
		"get services": serving("10.0.0.1"), "get nodes": serving("a"), "list nodes": serving("a"),
		"get configmaps": serving("a"), "list endpointslices": serving("a"),
	} {
		verb, resource, _ := strings.Cut(call, " ")
		for failure, retryable := range map[error]bool{
			errors.New("connection refused"):                                       true,
			apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("RBAC")): true,
			apierrors.NewInvalid(schema.GroupKind{}, "csr", nil):                   false,
		} {
			f := newFake(t, d.build(t))
			f.fail(verb, resource, 1, failure)
			err := f.reconcile("csr", "Pending APIError")
			require.ErrorIs(t, err, failure)
			require.NotErrorIs(t, err, csrapprove.ErrPending)
			assert.Equal(t, retryable, csrapprove.Retryable(err))
			require.NoError(t, f.reconcile("csr", approved))
		}
	}
}

func TestFinalStatesAreLeftAlone(t *testing.T) {
	type condition = certificatesv1.CertificateSigningRequestCondition
	for _, status := range []certificatesv1.CertificateSigningRequestStatus{
		{Certificate: []byte("issued")},
		{Conditions: []condition{{Type: "Other"}, {Type: certificatesv1.CertificateApproved, Status: "True"}}},
		{Conditions: []condition{{Type: certificatesv1.CertificateDenied}}},
		{Conditions: []condition{{Type: certificatesv1.CertificateFailed, Status: "True"}}},
	} {
		csr := seed().build(t)
		csr.Status = status
		f := newFake(t, csr)
		require.NoError(t, f.reconcile("csr", "NotOurs Settled"))
		assert.Equal(t, "get csr", f.calls())
	}
	f := newFake(t, seed().build(t))
	require.NoError(t, f.reconcile("absent", "NotOurs Settled"))
	f.fail("update", csrs, 1, apierrors.NewNotFound(schema.GroupResource{}, "csr"))
	require.NoError(t, f.reconcile("csr", "NotOurs Settled"))
}

func TestWhatCannotHealIsNotRetried(t *testing.T) {
	unreadable := seed().build(t)
	unreadable.Spec.Request = []byte("text")
	f := newFake(t, unreadable)
	require.NoError(t, f.reconcile("csr", "NotOurs Malformed"))
	assert.Equal(t, "get csr", f.calls())
	for _, name := range []string{"", "/csr"} {
		assert.False(t, csrapprove.Retryable(f.reconcile(name, "Pending APIError")))
	}
	assert.False(t, csrapprove.Retryable(nil))
}

func TestUnrecognizedRequestIsNotWritten(t *testing.T) {
	f := newFake(t, serving("a").by("admin").build(t))
	require.NoError(t, f.reconcile("csr", unrecognized))
	assert.Equal(t, "get csr", f.calls())
}

func TestConflictsAreJudgedAgainButNotForever(t *testing.T) {
	conflict := apierrors.NewConflict(schema.GroupResource{}, "csr", errors.New("changed"))
	f := newFake(t, seed().build(t))
	f.fail("update", csrs, 7, conflict)
	assert.True(t, csrapprove.Retryable(f.reconcile("csr", "Pending APIError")))
	require.NoError(t, f.reconcile("csr", approved))
	assert.Len(t, f.reviews, 8)
}

func TestFailingRequestHoldsUpNoOther(t *testing.T) {
	aaa, bbb := serving("a").build(t), seed().build(t)
	aaa.Name, bbb.Name = "aaa", "bbb"
	f := newFake(t, aaa, bbb)
	f.fail("get", "nodes", 99, errors.New("down"))
	approver := newApprover(t, f, allRules())
	_, err := approver.Reconcile(t.Context(), "aaa")
	require.ErrorContains(t, err, `CSR "aaa"`)
	d, err := approver.Reconcile(t.Context(), "bbb")
	require.NoError(t, err)
	assert.Equal(t, approved, outcome(d))
}

func TestReconcileTimesOut(t *testing.T) {
	rule := csrapprove.SeedClient()
	rule.Check = func(ctx context.Context, _ *csrapprove.Request) error { <-ctx.Done(); return ctx.Err() }
	approver := newApprover(t, newFake(t, seed().build(t)), []csrapprove.Rule{rule}, csrapprove.WithTimeout(time.Millisecond))
	_, err := approver.Reconcile(t.Context(), "csr")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.True(t, csrapprove.Retryable(err))
}

func TestLogHoldsNameUserAndReasonOnly(t *testing.T) {
	csr := seed().build(t)
	csr.Spec.Extra = map[string]certificatesv1.ExtraValue{"token": {"hunter2"}}
	var lines []string
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{Verbosity: 9}))
	_, err := newApprover(t, newFake(t, csr), allRules()).Reconcile(ctx, "csr")
	require.NoError(t, err)
	assert.Equal(t, []string{`"level"=0 "msg"="Evaluated CSR" "name"="csr" "user"="` + token +
		`" "verdict"="Approve" "reason"="AutoApproved" "message"="approved by the rule seed-client"`}, lines)
}

func TestNodeListerReplacesTheList(t *testing.T) {
	store, synced := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), false
	cached := csrapprove.WithNodeLister(corelisters.NewNodeLister(store), func() bool { return synced })
	f := newFake(t, serving("10.0.0.1").build(t))
	require.ErrorContains(t, f.reconcile("csr", "Pending APIError", cached), "not synced")
	synced = true
	require.NoError(t, store.Add(node("b", "10.0.0.1")))
	require.ErrorContains(t, f.reconcile("csr", unverified, cached), "Node b")
	require.NoError(t, store.Delete(node("b")))
	require.NoError(t, f.reconcile("csr", approved, cached))
	assert.Equal(t, "get csr, get services, get configmaps, list endpointslices, get nodes, update csr approval", f.calls())
}

func TestNewRefusesBadArguments(t *testing.T) {
	_, err := csrapprove.New(nil, allRules())
	require.ErrorContains(t, err, "client")
	_, err = csrapprove.New(newFake(t), nil)
	require.ErrorContains(t, err, "rule")
	_, err = csrapprove.New(newFake(t), allRules(), csrapprove.WithTimeout(0))
	require.ErrorContains(t, err, "WithTimeout")
	_, err = csrapprove.New(newFake(t), allRules(), csrapprove.WithNodeLister(corelisters.NewNodeLister(nil), nil))
	require.ErrorContains(t, err, "WithNodeLister")
}

func TestRBACGrantsOnlyWhatTheRulesUse(t *testing.T) {
	rights := func(rules ...csrapprove.Rule) (list []string) {
		for _, r := range csrapprove.RBAC(rules...) {
			list = append(list, fmt.Sprint(r.Verbs, r.Resources, r.ResourceNames))
		}
		return list
	}
	assert.Empty(t, rights())
	assert.Equal(t, []string{"[approve] [signers] [kubernetes.io/kube-apiserver-client]", "[create] [subjectaccessreviews] []"},
		rights(csrapprove.SeedClient(), csrapprove.SeedRenewal())[2:])
	assert.Equal(t, []string{"[approve] [signers] [kubernetes.io/kubelet-serving]", "[get] [services] [kubernetes]",
		"[get] [configmaps] [cluster-info]", "[list] [endpointslices] []", "[get] [nodes] []"},
		rights(csrapprove.KubeletServing(policy{AllowSharedHosts: true}))[2:])
}

package csrapprove

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// Client is the part of kubernetes.Interface that an [Approver] uses.
type Client interface {
	CertificatesV1() certificatesclient.CertificatesV1Interface
	AuthorizationV1() authorizationclient.AuthorizationV1Interface
	CoreV1() coreclient.CoreV1Interface
	DiscoveryV1() discoveryclient.DiscoveryV1Interface
}

// Approver approves and denies requests in a cluster. It holds no state, so goroutines may share it
// and several may run at once.
type Approver struct {
	cluster
	rules   *RuleSet
	timeout time.Duration
}

// Option configures an [Approver].
type Option func(*Approver)

// WithTimeout limits one call of [Approver.Reconcile]. The default is one minute.
func WithTimeout(timeout time.Duration) Option { return func(a *Approver) { a.timeout = timeout } }

// WithNodeLister takes the other Nodes from an informer's cache. Without it, [KubeletServing] lists
// all Nodes before each approval, which is costly in a large cluster. synced is the informer's HasSynced.
func WithNodeLister(nodes corelisters.NodeLister, synced cache.InformerSynced) Option {
	return func(a *Approver) { a.nodes, a.nodesSynced = nodes, synced }
}

// New returns an Approver for the rules, which it validates as [NewRuleSet] does.
func New(client Client, rules []Rule, opts ...Option) (*Approver, error) {
	set, err := NewRuleSet(rules...)
	if err != nil {
		return nil, err
	}
	a := &Approver{cluster: cluster{client: client}, rules: set, timeout: time.Minute}
	for _, opt := range opts {
		opt(a)
	}
	switch {
	case client == nil:
		return nil, errors.New("the client is required")
	case a.timeout <= 0:
		return nil, errors.New("option WithTimeout: must be positive")
	case (a.nodes == nil) != (a.nodesSynced == nil):
		return nil, errors.New("option WithNodeLister: needs both the lister and its HasSynced")
	}
	return a, nil
}

// ErrPending is wrapped by the error of [Approver.Reconcile] when nothing failed, but the request
// waits for a right or a Node that may yet come.
var ErrPending = errors.New("left pending")

// Retryable reports whether calling [Approver.Reconcile] again may help. It is false for nil, for a
// name that no request can have, and for a call that the API server finds invalid. A lack of rights
// is retryable, since they may arrive late.
func Retryable(err error) bool {
	return err != nil && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err)
}

const maxAttempts = 5

// Reconcile reads the named request, decides, and writes an approval or a denial. The error is nil
// exactly when nothing is left to do, so a controller can requeue on it; see [Retryable]. With an
// error the verdict is [Pending].
//
// It logs the name, the requester and the reason to the logger of ctx, if there is one.
func (a *Approver) Reconcile(ctx context.Context, name string) (Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	f := a.attempt(ctx, name)
	for i := 1; i < maxAttempts && apierrors.IsConflict(f.err); i++ {
		f = a.attempt(ctx, name)
	}
	switch {
	case f.err != nil:
		return f.Decision, fmt.Errorf("CSR %q: %w", name, f.err)
	case f.Verdict == Pending:
		return f.Decision, fmt.Errorf("CSR %q: %w: %s", name, ErrPending, f.Message)
	}
	return f.Decision, nil
}

func (a *Approver) attempt(ctx context.Context, name string) *finding {
	if name == "" || len(content.IsPathSegmentName(name)) > 0 {
		return apiFailed("get", apierrors.NewBadRequest("the name is not that of a cluster-scoped object"))
	}
	csr, err := a.client.CertificatesV1().CertificateSigningRequests().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return settled(nil)
	}
	if err != nil {
		return apiFailed("get", err)
	}
	f := a.rules.evaluate(ctx, csr, &a.cluster)
	log := logr.FromContextOrDiscard(ctx)
	if f.Verdict == Approve || f.Verdict == Deny {
		f = a.write(ctx, csr, f)
	} else {
		log = log.V(1)
	}
	log.Info("Evaluated CSR", "name", name, "user", csr.Spec.Username, "verdict", f.Verdict.String(), "reason", string(f.Reason), "message", f.Message)
	return f
}

// write sends the version that was judged, so a request that has since been replaced is a conflict.
func (a *Approver) write(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, f *finding) *finding {
	condition := certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateDenied, Status: corev1.ConditionTrue, Reason: string(f.Reason), Message: f.Message,
	}
	if f.Verdict == Approve {
		condition.Type = certificatesv1.CertificateApproved
	}
	csr.Status.Conditions = append(csr.Status.Conditions, condition)
	_, err := a.client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, csr.Name, csr, metav1.UpdateOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return settled(nil)
	case err != nil:
		return apiFailed("update the approval", err)
	}
	return f
}

package csrapprove_test

import (
	"context"
	"fmt"
	"log"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/pki"
)

// request returns a CSR as the API server would hold it.
func request(signer, user string, req pki.Request, usage certificatesv1.KeyUsage) *certificatesv1.CertificateSigningRequest {
	csrPEM, _, err := pki.NewCSR(req)
	if err != nil {
		log.Fatal(err)
	}
	return &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: "csr-x7k2p"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: csrPEM, SignerName: signer, Username: user, Groups: req.Organizations,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
		},
	}
}

func ExampleApprover_Reconcile() {
	ctx := context.Background()
	clientset := fake.NewClientset(
		request(certificatesv1.KubeletServingSignerName, "system:node:worker-1", pki.Request{
			CommonName: "system:node:worker-1", Organizations: []string{"system:nodes"}, Hosts: []string{"worker-1"},
		}, certificatesv1.UsageServerAuth),
		&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "worker-1"},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "worker-1"}}},
		},
	)

	approver, err := csrapprove.New(clientset, []csrapprove.Rule{
		csrapprove.KubeletClient(),
		csrapprove.KubeletServing(csrapprove.ServingPolicy{
			AllowedRanges:  []string{"10.250.0.0/16"},
			AllowedDomains: []string{"nodes.example.com"},
			APIServerHosts: []string{"https://api.example.com:6443"},
		}),
	})
	if err != nil {
		log.Fatal(err)
	}
	decision, err := approver.Reconcile(ctx, "csr-x7k2p")
	fmt.Println(decision.Verdict, decision.Rule, csrapprove.Retryable(err))
	// Output: Approve kubelet-serving false
}

func agentRule() csrapprove.Rule {
	return csrapprove.Rule{
		Name:             "agents",
		Signer:           certificatesv1.KubeAPIServerClientSignerName,
		CommonNamePrefix: "example.com:agent:",
		Organizations:    []string{"example.com:agents"},
		Subresource:      "agentclient",
		Check: func(_ context.Context, req *csrapprove.Request) error {
			if req.Name != "east" && req.Name != "west" {
				return fmt.Errorf("%w: there is no site %q", csrapprove.ErrDeny, req.Name)
			}
			return nil
		},
	}
}

func ExampleRuleSet_Evaluate() {
	ctx := context.Background()
	csr := request(certificatesv1.KubeAPIServerClientSignerName, "installer", pki.Request{
		CommonName: "example.com:agent:north", Organizations: []string{"example.com:agents"},
	}, certificatesv1.UsageClientAuth)

	rules, err := csrapprove.NewRuleSet(agentRule())
	if err != nil {
		log.Fatal(err)
	}
	decision := rules.Evaluate(ctx, csr, csrapprove.Facts{Allowed: []string{"agentclient"}})
	fmt.Println(decision.Verdict, decision.Reason)
	fmt.Println(decision.Message)
	// Output:
	// Deny CheckFailed
	// denied: there is no site "north"
}

func ExampleRBAC() {
	for _, right := range csrapprove.RBAC(csrapprove.SeedClient()) {
		fmt.Println(right.Verbs, right.Resources, right.ResourceNames)
	}
	// Output:
	// [get] [certificatesigningrequests] []
	// [update] [certificatesigningrequests/approval] []
	// [approve] [signers] [kubernetes.io/kube-apiserver-client]
	// [create] [subjectaccessreviews] []
}

// runController reconciles requests until ctx ends.
func runController(ctx context.Context, clientset kubernetes.Interface, approver *csrapprove.Approver) error {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	context.AfterFunc(ctx, queue.ShutDown)
	factory := informers.NewSharedInformerFactory(clientset, 0)
	// A request's spec never changes, so its creation is the only event that matters.
	if _, err := factory.Certificates().V1().CertificateSigningRequests().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { queue.Add(obj.(*certificatesv1.CertificateSigningRequest).Name) },
	}); err != nil {
		return err
	}
	factory.Start(ctx.Done())
	defer factory.Shutdown()
	for name, closed := queue.Get(); !closed; name, closed = queue.Get() {
		if _, err := approver.Reconcile(ctx, name); csrapprove.Retryable(err) {
			queue.AddRateLimited(name)
		} else {
			queue.Forget(name)
		}
		queue.Done(name)
	}
	return nil
}

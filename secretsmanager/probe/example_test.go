package probe_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// A control plane of two machines, with its nodes.
func ExampleRun() {
	ctx := context.Background()
	var result *secretsmanager.Result               // from Generate or Rotate
	var rolledOut func(*secretsmanager.Result) bool // what your installer knows

	cluster := probe.Cluster{
		APIServers: []string{"10.0.0.1", "10.0.0.2"},
		Etcd:       []string{"10.0.0.1", "10.0.0.2"},
		EtcdPeers:  []string{"10.0.0.1", "10.0.0.2"},
		NodeRanges: []string{"10.0.0.0/16"},
		Login:      "super-admin",
		Vouch: func(present *secretsmanager.Result, unseen probe.Finding) bool {
			return unseen.Check == probe.Uses && rolledOut(present)
		},
	}
	report, err := probe.Run(ctx, result, cluster)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)             // a table of all findings
	fmt.Println(report.Err("ca")) // what holds the rotation of one root
}

// A server still runs on the files from before a rotation.
func Example() {
	ctx := context.Background()
	specs := []secretsmanager.Spec{
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"127.0.0.1"}},
	}
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	before, _ := manager.Generate(ctx, specs...)
	server := startWebhook(before.Data("webhook"))
	defer server.Close()
	trust, _ := manager.Rotate(ctx, secretsmanager.Rotation{ID: "spring", Names: []string{"ca"}, To: secretsmanager.PhaseTrust}, specs...)

	report, err := probe.Run(ctx, trust, probe.Cluster{
		Servers: []probe.Server{{Address: server.URL, Certificate: "webhook", ClientCA: "ca"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range report.Findings {
		fmt.Println(f.State, f.Check, f.Secrets)
	}
	fmt.Println(report.Findings[0].Cure)
	// Output:
	// behind accepts [ca]
	// unproven uses [ca]
	// current presents [ca webhook]
	// current refuses [ca ca-bundle]
	// give it the present files and restart it
}

func startWebhook(data secretsmanager.Material) *httptest.Server {
	pair, _ := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(data["ca.crt"])
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	return server
}

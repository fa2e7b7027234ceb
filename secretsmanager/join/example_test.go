package join_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

// invite prepares the cluster for new nodes, and returns the command to run on one.
func invite(ctx context.Context, admin kubernetes.Interface, config controlplane.Config, result *secretsmanager.Result) (string, error) {
	cluster, err := join.ClusterOf(config, result)
	if err != nil {
		return "", err
	}
	token, err := join.NewToken(time.Hour)
	if err != nil {
		return "", err
	}
	if err := join.Apply(ctx, admin, cluster, token); err != nil {
		return "", err
	}
	return cluster.KubeadmJoin(token)
}

func Example() {
	ctx, config := context.Background(), controlplane.Config{Endpoint: "api.example.com:6443"}
	specs, err := controlplane.Specs(config)
	if err != nil {
		log.Fatal(err)
	}
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}
	command, err := invite(ctx, fake.NewClientset(), config, result)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.41s ...\n", command)
	// Output: kubeadm join api.example.com:6443 --token ...
}

// A program for each node, to which an installer sends the Cluster of the present phase as JSON.
func ExampleUpdateKubelet() {
	var cluster join.Cluster
	if err := json.NewDecoder(os.Stdin).Decode(&cluster); err != nil {
		log.Fatal(err)
	}
	err := join.UpdateKubelet(context.Background(), cluster, join.Kubelet{
		Restart: func(ctx context.Context) error {
			return exec.CommandContext(ctx, "systemctl", "restart", "kubelet").Run()
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleParseToken() {
	token, err := join.ParseToken("abcdef.0123456789abcdef\n")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(token)
	// Output: abcdef.****************
}

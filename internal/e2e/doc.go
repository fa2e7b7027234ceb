// Package e2e holds the tests in which real programs judge the library as a whole: etcd,
// kube-apiserver, kube-controller-manager, kubelet, kubeadm, ssh-keygen, htpasswd and the go command.
//
// Every server listens on loopback or in a network of the test's own, and every client dials nothing else.
// "make programs" installs the programs, and "make fleet" runs the fleet benchmark.
package e2e

// Package testenv runs real programs for tests: etcd, kube-apiserver, Vault, OpenVPN and others.
//
// [Program] finds one, [Start] runs it until the test ends, and [Await] waits until it is ready.
// [StartCluster] does all three for a Kubernetes API server. A cluster costs seconds and about
// 300 MB, so start one in a top-level test and share it among subtests.
//
// For several machines, [InOwnNetwork] moves a test into a network of its own, [NewHost] adds a
// machine to it, and [Host.StartKubelet] runs a real kubelet there.
//
// A test is skipped when a program is missing. It fails instead if PLANEKEYS_REQUIRE_PROGRAMS or
// CI is set. "make programs" installs everything that the tests use.
package testenv

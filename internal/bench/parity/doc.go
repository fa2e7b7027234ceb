// Package parity holds the tests that give the same files to planekeys and to the API server's own
// readers, and demand the same verdict. They are in this module because it may import k8s.io/apiserver.
package parity

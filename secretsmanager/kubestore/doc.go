// Package kubestore keeps a manager's secrets as Kubernetes Secrets in one namespace. It is the
// store for operators: any number of replicas may share it, with or without leader election,
// because the API server accepts a write only for the version that the writer saw.
//
// [NewForConfig] makes a store from a rest config. To serve many namespaces, call [NewClient] once
// and [New] for each; a store is a small value that makes no request until it is used. New also
// takes a client that you already have, such as clientset.CoreV1().
//
// An unchanged pass is one LIST request, or none with [WithLister] or [WithCache]. A cache serves
// lists only. Get always asks the API server, so a stale cache cannot make a root look lost.
//
// [RBAC] returns the rights that the store needs. Owner references and extra labels are options of
// the manager: secretsmanager.WithOwner, WithRootOwner and WithLabels.
//
// client-go's fake clientset keeps no resource versions, so the store cannot update or delete there.
// Give unit tests a secretsmanager.NewMemoryStore.
package kubestore

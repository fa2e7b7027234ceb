apiVersion: v1
kind: Namespace
metadata: {name: planekeys-operator}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: planekeys-operator, namespace: planekeys-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: planekeys-operator}
rules:
  # What kubestore.RBAC returns, and watch for the cache.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [example.planekeys.dev]
    resources: [controlplanes]
    verbs: [list, watch, update]
  - apiGroups: [example.planekeys.dev]
    resources: [controlplanes/status]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: planekeys-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: planekeys-operator}
subjects:
  - {kind: ServiceAccount, name: planekeys-operator, namespace: planekeys-operator}

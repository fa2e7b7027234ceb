apiVersion: v1
kind: Namespace
metadata: {name: demo}
---
apiVersion: example.planekeys.dev/v1
kind: ControlPlane
metadata: {name: cluster, namespace: demo}
spec:
  endpoint: api.demo.example.com
  tunnel: konnectivity

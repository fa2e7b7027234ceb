apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controlplanes.example.planekeys.dev
spec:
  group: example.planekeys.dev
  scope: Namespaced
  names: {kind: ControlPlane, plural: controlplanes}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Tunnel, type: string, jsonPath: .spec.tunnel}
        - {name: Phase, type: string, jsonPath: '.status.rotations[0].phase'}
        - {name: Waiting, type: string, jsonPath: '.status.rotations[0].waiting', priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, enum: [cluster]}
            spec:
              type: object
              required: [endpoint]
              properties:
                endpoint: {type: string, description: "The API server's host, host:port or URL."}
                tunnel: {type: string, enum: [none, konnectivity, reversed-vpn, legacy-vpn]}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                request: {type: string}
                rotations:
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      phase: {type: string}
                      since: {type: string, format: date-time}
                      waiting: {type: string}

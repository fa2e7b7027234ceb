# What each contract's image and Gardener expect, apart from the Secrets. The test replaces
# $CA, $TLSAUTH, $DH and $LEAF0 with the Secrets' names, and $REFERENCES with their annotations.
parts:
- &app {app: vpn-shoot}
- &podLabels {app: vpn-shoot, gardener.cloud/role: system-component, origin: gardener, type: tunnel}
- &recreate {resources.gardener.cloud/delete-on-invalid-update: "true"}
- &workloadMeta
  name: vpn-shoot
  namespace: kube-system
  labels: {app: vpn-shoot, gardener.cloud/role: system-component, origin: gardener}
  annotations: $REFERENCES
- &podMeta {labels: *podLabels, annotations: $REFERENCES}
- &deploymentSpec
  replicas: 1
  revisionHistoryLimit: 2
  selector: {matchLabels: *app}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 100%, maxUnavailable: 0%}}
- &pod
  serviceAccountName: vpn-shoot
  automountServiceAccountToken: false
  priorityClassName: system-cluster-critical
  dnsPolicy: Default
- &image {image: "registry.example.com/vpn:1.0", imagePullPolicy: IfNotPresent}
- &caSource {secret: {name: $CA, items: [{key: bundle.crt, path: ca.crt}]}}
- &tlsAuthVolume {name: vpn-shoot-tlsauth, secret: {secretName: $TLSAUTH, defaultMode: 0400}}
- &tlsAuthMount {name: vpn-shoot-tlsauth, mountPath: /srv/secrets/tlsauth}

- &classicPod
  <<: *pod
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
- &classicVolume
  name: vpn-shoot
  projected:
    defaultMode: 0644
    sources:
    - *caSource
    - secret: {name: $LEAF0, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key, mode: 0400}]}
- &classicMount {name: vpn-shoot, mountPath: /srv/secrets/vpn-shoot}
- &classicContainer
  <<: *image
  name: vpn-shoot
  securityContext: {privileged: true, capabilities: {add: [NET_ADMIN]}}

- &vpn2Pod
  <<: *pod
  securityContext: {seccompProfile: {type: RuntimeDefault}}
- &setup
  <<: *image
  name: vpn-shoot-init
  command: [/bin/vpn-client, setup]
  securityContext: {privileged: true}
  resources: {requests: {cpu: 30m, memory: 32Mi}}
- &unprivileged {privileged: false, allowPrivilegeEscalation: false, capabilities: {add: [NET_ADMIN]}}
- &client
  <<: *image
  securityContext: *unprivileged
  resources: {requests: {cpu: 100m, memory: 100Mi}}
- &pair [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
- &tunVolume {name: dev-net-tun, hostPath: {path: /dev/net/tun, type: CharDevice}}
- &tunMount {name: dev-net-tun, mountPath: /dev/net/tun}
- &haMounts
  - {name: vpn-shoot-0, mountPath: /srv/secrets/vpn-client-0}
  - {name: vpn-shoot-1, mountPath: /srv/secrets/vpn-client-1}
  - *tlsAuthMount
  - *tunMount
- &podName {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- &shootClient {name: IS_SHOOT_CLIENT, value: "true"}
- &dualStack {name: IP_FAMILIES, value: "IPv4,IPv6"}
- &autoMTU {name: OPENVPN_AUTO_MTU, value: "true"}
- &ha {name: IS_HA, value: "true"}
- &endpoint {name: ENDPOINT, value: api.internal.example.com.}
- &header {name: REVERSED_VPN_HEADER, value: outbound|1194||vpn-seed-server.shoot--demo.svc.cluster.local}
- &headerKey {name: REVERSED_VPN_HEADER_KEY, value: X-Gardener-Destination}
- &port {name: OPENVPN_PORT, value: "8443"}
- &seed {name: SEED_POD_NETWORK, value: 10.1.0.0/16}
- &dualPods {name: SHOOT_POD_NETWORKS, value: "100.96.0.0/11,fd00:10::/56"}
- &dualServices {name: SHOOT_SERVICE_NETWORKS, value: "100.64.0.0/13,fd00:20::/108"}
- &nodes {name: SHOOT_NODE_NETWORKS, value: 10.250.0.0/16}
- &vpa
  apiVersion: autoscaling.k8s.io/v1
  kind: VerticalPodAutoscaler
  metadata: {name: vpn-shoot, namespace: kube-system}
- &policy {minAllowed: {memory: 10Mi}, controlledValues: RequestsOnly}

common:
- apiVersion: v1
  kind: ServiceAccount
  metadata: {name: vpn-shoot, namespace: kube-system, labels: *app}
  automountServiceAccountToken: false
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    name: gardener.cloud--allow-vpn
    namespace: kube-system
    annotations: {gardener.cloud/description: Lets all traffic in and out of the tunnel's pod.}
  spec: {podSelector: {matchLabels: *app}, ingress: [{}], egress: [{}], policyTypes: [Egress, Ingress]}

psp:
- apiVersion: policy/v1beta1
  kind: PodSecurityPolicy
  metadata: {name: gardener.kube-system.vpn-shoot}
  spec:
    privileged: true
    volumes: [secret, emptyDir, projected]
    allowedCapabilities: [NET_ADMIN]
    runAsUser: {rule: RunAsAny}
    seLinux: {rule: RunAsAny}
    supplementalGroups: {rule: RunAsAny}
    fsGroup: {rule: RunAsAny}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: "gardener.cloud:psp:kube-system:vpn-shoot"}
  rules:
  - {apiGroups: [policy, extensions], resources: [podsecuritypolicies], resourceNames: [gardener.kube-system.vpn-shoot], verbs: [use]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: "gardener.cloud:psp:vpn-shoot", namespace: kube-system, annotations: *recreate}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "gardener.cloud:psp:kube-system:vpn-shoot"}
  subjects: [{kind: ServiceAccount, name: vpn-shoot, namespace: kube-system}]

legacy:
- apiVersion: v1
  kind: Service
  metadata: {name: vpn-shoot, namespace: kube-system, labels: *app}
  spec:
    type: LoadBalancer
    selector: *app
    ports: [{name: openvpn, protocol: TCP, port: 4314, targetPort: 1194}]
    loadBalancerSourceRanges: [203.0.113.0/24]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: "system:gardener.cloud:vpn-seed"}
  rules: [{apiGroups: [""], resources: [services], resourceNames: [vpn-shoot], verbs: [get]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: "system:gardener.cloud:vpn-seed", annotations: *recreate}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:gardener.cloud:vpn-seed"}
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: vpn-seed}]
- apiVersion: apps/v1
  kind: Deployment
  metadata: *workloadMeta
  spec:
    <<: *deploymentSpec
    template:
      metadata: *podMeta
      spec:
        <<: *classicPod
        volumes: [*classicVolume, *tlsAuthVolume, {name: vpn-shoot-dh, secret: {secretName: $DH, defaultMode: 0400}}]
        containers:
        - <<: *classicContainer
          resources: {requests: {cpu: 100m, memory: 100Mi}, limits: {memory: 120Mi}}
          volumeMounts: [*classicMount, *tlsAuthMount, {name: vpn-shoot-dh, mountPath: /srv/secrets/dh}]
          env:
          - {name: SERVICE_NETWORK, value: 100.64.0.0/13}
          - {name: POD_NETWORK, value: 100.96.0.0/11}
          - {name: NODE_NETWORK, value: 10.250.0.0/16}

reversed with VPA:
- apiVersion: apps/v1
  kind: Deployment
  metadata: *workloadMeta
  spec:
    <<: *deploymentSpec
    template:
      metadata: *podMeta
      spec:
        <<: *classicPod
        volumes: [*classicVolume, *tlsAuthVolume]
        containers:
        - <<: *classicContainer
          resources: {requests: {cpu: 100m, memory: 100Mi}}
          volumeMounts: [*classicMount, *tlsAuthMount]
          env:
          - {name: SERVICE_NETWORK, value: 100.64.0.0/13}
          - {name: POD_NETWORK, value: 100.96.0.0/11}
          - {name: NODE_NETWORK, value: 10.250.0.0/16}
          - *endpoint
          - {name: OPENVPN_PORT, value: "8132"}
          - *header
- <<: *vpa
  spec:
    targetRef: {apiVersion: apps/v1, kind: Deployment, name: vpn-shoot}
    updatePolicy: {updateMode: Recreate}
    resourcePolicy:
      containerPolicies: [{containerName: "*", minAllowed: {cpu: 100m, memory: 10Mi}, controlledValues: RequestsOnly}]

from seed:
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    name: gardener.cloud--allow-from-seed
    namespace: kube-system
    annotations: {gardener.cloud/description: Lets the tunnel reach the pods that ask for it.}
  spec:
    podSelector: {matchLabels: {networking.gardener.cloud/from-seed: allowed}}
    ingress: [{from: [{podSelector: {matchLabels: *podLabels}}]}]
    policyTypes: [Ingress]

vpn2:
- apiVersion: apps/v1
  kind: Deployment
  metadata: *workloadMeta
  spec:
    <<: *deploymentSpec
    template:
      metadata: *podMeta
      spec:
        <<: *vpn2Pod
        volumes:
        - {name: vpn-shoot, projected: {defaultMode: 0400, sources: [*caSource, {secret: {name: $LEAF0, items: *pair}}]}}
        - *tlsAuthVolume
        - *tunVolume
        initContainers:
        - <<: *setup
          env: [{name: IP_FAMILIES, value: IPv4}, *shootClient, *podName]
        containers:
        - <<: *client
          name: vpn-shoot
          volumeMounts: [{name: vpn-shoot, mountPath: /srv/secrets/vpn-client}, *tlsAuthMount, *tunMount]
          env:
          - {name: IP_FAMILIES, value: IPv4}
          - *shootClient
          - *endpoint
          - *port
          - *header
          - *headerKey
          - *seed
          - {name: SHOOT_POD_NETWORKS, value: 100.96.0.0/11}
          - {name: SHOOT_SERVICE_NETWORKS, value: 100.64.0.0/13}
          - *nodes

vpn2 VPA:
- <<: *vpa
  spec:
    targetRef: {apiVersion: apps/v1, kind: Deployment, name: vpn-shoot}
    updatePolicy: {updateMode: "Off"}
    resourcePolicy:
      containerPolicies: [{<<: *policy, containerName: vpn-shoot}, {containerName: "*", mode: "Off"}]

vpn2 highly available:
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: *workloadMeta
  spec:
    replicas: 2
    revisionHistoryLimit: 2
    podManagementPolicy: Parallel
    updateStrategy: {type: RollingUpdate}
    serviceName: ""
    selector: {matchLabels: *app}
    template:
      metadata: *podMeta
      spec:
        <<: *vpn2Pod
        volumes:
        - {name: vpn-shoot-0, projected: {defaultMode: 0400, sources: [*caSource, {secret: {name: $LEAF0, items: *pair}}]}}
        - {name: vpn-shoot-1, projected: {defaultMode: 0400, sources: [*caSource, {secret: {name: $LEAF1, items: *pair}}]}}
        - *tlsAuthVolume
        - *tunVolume
        initContainers:
        - <<: *setup
          env: [*dualStack, *shootClient, *autoMTU, *podName, *ha,
            {name: HA_VPN_SERVERS, value: "2"}, {name: HA_VPN_CLIENTS, value: "2"}, {name: BONDING_MODE, value: balance-rr}]
        containers:
        - <<: *client
          name: vpn-shoot-s0
          volumeMounts: *haMounts
          env: [*dualStack, *shootClient, *autoMTU, *endpoint, *port,
            {name: REVERSED_VPN_HEADER, value: outbound|1194||vpn-seed-server-0.shoot--demo.svc.cluster.local},
            *headerKey, *seed, *dualPods, *dualServices, *nodes, *ha, {name: VPN_SERVER_INDEX, value: "0"}, *podName]
        - <<: *client
          name: vpn-shoot-s1
          volumeMounts: *haMounts
          env: [*dualStack, *shootClient, *autoMTU, *endpoint, *port,
            {name: REVERSED_VPN_HEADER, value: outbound|1194||vpn-seed-server-1.shoot--demo.svc.cluster.local},
            *headerKey, *seed, *dualPods, *dualServices, *nodes, *ha, {name: VPN_SERVER_INDEX, value: "1"}, *podName]
        - <<: *image
          name: tunnel-controller
          command: [/bin/vpn-client, tunnel-controller]
          securityContext: *unprivileged
          resources: {requests: {cpu: 10m, memory: 10Mi}}
          env:
          - {name: HA_VPN_CLIENTS, value: "2"}
          - {name: WATCHDOG_WINDOW_SIZE, value: "20"}
          - {name: WATCHDOG_THRESHOLD, value: "8"}
          - {name: WATCHDOG_COOLDOWN, value: "20"}
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
            initialDelaySeconds: 5
            periodSeconds: 5
            timeoutSeconds: 2
            successThreshold: 2
            failureThreshold: 1
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: vpn-shoot, namespace: kube-system, labels: *app}
  spec: {selector: {matchLabels: *app}, maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow}
- <<: *vpa
  spec:
    targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: vpn-shoot}
    updatePolicy: {updateMode: InPlaceOrRecreate}
    resourcePolicy:
      containerPolicies:
      - {<<: *policy, containerName: vpn-shoot-s0}
      - {<<: *policy, containerName: vpn-shoot-s1}
      - {<<: *policy, containerName: tunnel-controller}
      - {containerName: "*", mode: "Off"}

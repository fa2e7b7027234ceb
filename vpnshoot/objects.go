package vpnshoot

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// recreateAnnotation marks an object that is deleted and made anew when an update is refused, as
// that of a binding's role is.
const recreateAnnotation = "resources.gardener.cloud/delete-on-invalid-update"

func appLabels() map[string]string { return map[string]string{"app": appName} }

func workloadLabels() map[string]string {
	return map[string]string{"app": appName, "gardener.cloud/role": "system-component", "origin": "gardener"}
}

func podLabels() map[string]string {
	labels := workloadLabels()
	labels["type"] = "tunnel"
	return labels
}

func appSelector() *metav1.LabelSelector { return &metav1.LabelSelector{MatchLabels: appLabels()} }

func systemMeta(name string, labels, annotations map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: labels, Annotations: annotations}
}

// objects returns all but the Secrets, with what a pod needs before the workload that makes it.
func (c *config) objects(secrets secretNames) []Object {
	objects := []Object{
		&corev1.ServiceAccount{
			TypeMeta:                     typeMeta("ServiceAccount"),
			ObjectMeta:                   systemMeta(appName, appLabels(), nil),
			AutomountServiceAccountToken: new(false),
		},
		allowVPN(),
	}
	switch c.Contract {
	case Legacy:
		objects = append(objects, c.loadBalancer()...)
	case VPN2:
		objects = append(objects, allowFromSeed())
	case Reversed:
	}
	if c.before(25) {
		objects = append(objects, podSecurityPolicy()...)
	}
	pod := c.podTemplate(secrets)
	workload := c.workload(pod, secrets)
	objects = append(objects, workload)
	if c.HighAvailability != nil {
		objects = append(objects, c.disruptionBudget())
	}
	if c.VPA != nil {
		objects = append(objects, c.autoscaler(kindOf(workload), pod.Spec.Containers))
	}
	return objects
}

func networkPolicy(name, description string, spec networkingv1.NetworkPolicySpec) Object {
	return &networkingv1.NetworkPolicy{
		TypeMeta:   typeMeta("NetworkPolicy"),
		ObjectMeta: systemMeta(name, nil, map[string]string{"gardener.cloud/description": description}),
		Spec:       spec,
	}
}

func allowVPN() Object {
	return networkPolicy("gardener.cloud--allow-vpn", "Lets all traffic in and out of the tunnel's pod.", networkingv1.NetworkPolicySpec{
		PodSelector: *appSelector(),
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{}},
		Egress:      []networkingv1.NetworkPolicyEgressRule{{}},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress, networkingv1.PolicyTypeIngress},
	})
}

func allowFromSeed() Object {
	return networkPolicy("gardener.cloud--allow-from-seed", "Lets the tunnel reach the pods that ask for it.", networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"networking.gardener.cloud/from-seed": "allowed"}},
		Ingress: []networkingv1.NetworkPolicyIngressRule{{
			From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: podLabels()}}},
		}},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
	})
}

func clusterRole(name string, rule rbacv1.PolicyRule) (Object, rbacv1.RoleRef) {
	role := &rbacv1.ClusterRole{TypeMeta: typeMeta("ClusterRole"), ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: []rbacv1.PolicyRule{rule}}
	return role, rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name}
}

// loadBalancer returns the Service, and the right of the control plane's client to look up its address.
func (c *config) loadBalancer() []Object {
	const name = "system:gardener.cloud:vpn-seed"
	role, ref := clusterRole(name, rbacv1.PolicyRule{
		APIGroups: []string{""}, Resources: []string{"services"}, ResourceNames: []string{appName}, Verbs: []string{"get"},
	})
	return []Object{
		&corev1.Service{
			TypeMeta:   typeMeta("Service"),
			ObjectMeta: systemMeta(appName, appLabels(), nil),
			Spec: corev1.ServiceSpec{
				Type:                     corev1.ServiceTypeLoadBalancer,
				Selector:                 appLabels(),
				Ports:                    []corev1.ServicePort{{Name: "openvpn", Protocol: corev1.ProtocolTCP, Port: 4314, TargetPort: intstr.FromInt32(1194)}},
				LoadBalancerSourceRanges: c.AllowedSources,
			},
		},
		role,
		&rbacv1.ClusterRoleBinding{
			TypeMeta:   typeMeta("ClusterRoleBinding"),
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{recreateAnnotation: "true"}},
			RoleRef:    ref,
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "vpn-seed"}},
		},
	}
}

// podSecurityPolicy returns the policy, and the service account's right to use it.
func podSecurityPolicy() []Object {
	const name = "gardener.kube-system.vpn-shoot"
	spec := fields{
		"privileged":          true,
		"volumes":             []any{"secret", "emptyDir", "projected"},
		"allowedCapabilities": []any{"NET_ADMIN"},
	}
	for _, strategy := range []string{"runAsUser", "seLinux", "supplementalGroups", "fsGroup"} {
		spec[strategy] = fields{"rule": "RunAsAny"}
	}
	role, ref := clusterRole("gardener.cloud:psp:kube-system:vpn-shoot", rbacv1.PolicyRule{
		APIGroups: []string{"policy", "extensions"}, Resources: []string{"podsecuritypolicies"}, ResourceNames: []string{name}, Verbs: []string{"use"},
	})
	return []Object{
		custom("PodSecurityPolicy", "", name, spec),
		role,
		&rbacv1.RoleBinding{
			TypeMeta:   typeMeta("RoleBinding"),
			ObjectMeta: systemMeta("gardener.cloud:psp:vpn-shoot", nil, map[string]string{recreateAnnotation: "true"}),
			RoleRef:    ref,
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: appName, Namespace: metav1.NamespaceSystem}},
		},
	}
}

func (c *config) workload(pod corev1.PodTemplateSpec, secrets secretNames) Object {
	meta := systemMeta(appName, workloadLabels(), maps.Clone(secrets.references))
	history := new(int32(2))
	if ha := c.HighAvailability; ha != nil {
		return &appsv1.StatefulSet{TypeMeta: typeMeta("StatefulSet"), ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Replicas:             new(int32(ha.Clients)),
			RevisionHistoryLimit: history,
			PodManagementPolicy:  appsv1.ParallelPodManagement,
			UpdateStrategy:       appsv1.StatefulSetUpdateStrategy{Type: appsv1.RollingUpdateStatefulSetStrategyType},
			Selector:             appSelector(),
			Template:             pod,
		}}
	}
	return &appsv1.Deployment{TypeMeta: typeMeta("Deployment"), ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas:             new(int32(1)),
		RevisionHistoryLimit: history,
		Strategy: appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("100%")), MaxUnavailable: new(intstr.FromString("0%"))},
		},
		Selector: appSelector(),
		Template: pod,
	}}
}

func (c *config) disruptionBudget() Object {
	budget := &policyv1.PodDisruptionBudget{
		TypeMeta:   typeMeta("PodDisruptionBudget"),
		ObjectMeta: systemMeta(appName, appLabels(), nil),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: appSelector(), MaxUnavailable: new(intstr.FromInt32(1))},
	}
	// The field is unknown to 1.25, and off by default in 1.26.
	if !c.before(27) {
		budget.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
	}
	return budget
}

func (c *config) autoscaler(workloadKind string, containers []corev1.Container) Object {
	policy := func(container string, minimum fields) fields {
		return fields{"containerName": container, "minAllowed": minimum, "controlledValues": "RequestsOnly"}
	}
	var policies []any
	if c.Contract == VPN2 {
		for _, container := range containers {
			policies = append(policies, policy(container.Name, fields{"memory": "10Mi"}))
		}
		policies = append(policies, fields{"containerName": "*", "mode": "Off"})
	} else {
		policies = append(policies, policy("*", fields{"cpu": "100m", "memory": "10Mi"}))
	}
	return custom("VerticalPodAutoscaler", metav1.NamespaceSystem, appName, fields{
		"targetRef":      fields{"apiVersion": "apps/v1", "kind": workloadKind, "name": appName},
		"updatePolicy":   fields{"updateMode": c.VPA.UpdateMode},
		"resourcePolicy": fields{"containerPolicies": policies},
	})
}

package vpnshoot

import (
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const ownerOnly int32 = 0o400

func (c *config) podTemplate(secrets secretNames) corev1.PodTemplateSpec {
	pod := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: podLabels(), Annotations: withReferences(c.PodAnnotations, secrets.references)},
		Spec: corev1.PodSpec{
			ServiceAccountName:           appName,
			AutomountServiceAccountToken: new(false),
			PriorityClassName:            "system-cluster-critical",
			DNSPolicy:                    corev1.DNSDefault,
			NodeSelector:                 maps.Clone(c.NodeSelector),
		},
	}
	for _, toleration := range c.Tolerations {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, *toleration.DeepCopy())
	}
	if c.Contract == VPN2 {
		c.addVPN2(&pod.Spec, secrets)
	} else {
		c.addClassic(&pod.Spec, secrets)
	}
	return pod
}

// withReferences returns a copy of annotations whose reference annotations are exactly these.
func withReferences(annotations, references map[string]string) map[string]string {
	out := maps.Clone(references)
	for key, value := range annotations {
		if !strings.HasPrefix(key, referencePrefix) {
			out[key] = value
		}
	}
	return out
}

// addClassic adds the volumes and the container of the Legacy and Reversed contracts.
func (c *config) addClassic(pod *corev1.PodSpec, secrets secretNames) {
	container := c.container(appName, c.openVPNResources())
	container.SecurityContext = &corev1.SecurityContext{Privileged: new(true), Capabilities: netAdmin()}
	container.Env = []corev1.EnvVar{
		list("SERVICE_NETWORK", c.Networks.Services),
		list("POD_NETWORK", c.Networks.Pods),
		list("NODE_NETWORK", c.Networks.Nodes),
	}
	container.VolumeMounts = []corev1.VolumeMount{
		mount(pod, appName, "/srv/secrets/vpn-shoot", leafVolume(secrets.ca, secrets.leaves[0], 0o644)),
		mountTLSAuth(pod, secrets),
	}
	if c.Contract == Legacy {
		container.VolumeMounts = append(container.VolumeMounts, mount(pod, "vpn-shoot-dh", "/srv/secrets/dh", secretVolume(secrets.dh)))
	} else {
		container.Env = append(container.Env, c.proxyEnv(c.Proxy.Header)...)
	}
	pod.Containers = []corev1.Container{container}
}

func (c *config) container(name string, resources corev1.ResourceRequirements) corev1.Container {
	return corev1.Container{Name: name, Image: c.Image, ImagePullPolicy: corev1.PullIfNotPresent, Resources: resources}
}

func requests(cpu, memory string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
	}}
}

func (c *config) openVPNResources() corev1.ResourceRequirements {
	if c.Resources != nil {
		return *c.Resources.DeepCopy()
	}
	resources := requests("100m", "100Mi")
	if c.Contract != VPN2 && c.VPA == nil {
		resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("120Mi")}
	}
	return resources
}

func netAdmin() *corev1.Capabilities {
	return &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}}
}

func (c *config) proxyEnv(header string) []corev1.EnvVar {
	return []corev1.EnvVar{
		{Name: "ENDPOINT", Value: c.Proxy.Endpoint},
		number("OPENVPN_PORT", c.Proxy.Port),
		{Name: "REVERSED_VPN_HEADER", Value: header},
	}
}

func number(name string, n int) corev1.EnvVar {
	return corev1.EnvVar{Name: name, Value: strconv.Itoa(n)}
}

func list[T ~string](name string, items []T) corev1.EnvVar {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return corev1.EnvVar{Name: name, Value: strings.Join(texts, ",")}
}

// mount adds a volume to the pod, and returns its mount for a container.
func mount(pod *corev1.PodSpec, name, path string, source corev1.VolumeSource) corev1.VolumeMount {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return corev1.VolumeMount{Name: name, MountPath: path}
}

func mountTLSAuth(pod *corev1.PodSpec, secrets secretNames) corev1.VolumeMount {
	return mount(pod, "vpn-shoot-tlsauth", "/srv/secrets/tlsauth", secretVolume(secrets.tlsAuth))
}

func secretVolume(name string) corev1.VolumeSource {
	return corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name, DefaultMode: new(ownerOnly)}}
}

// leafVolume holds ca.crt and tls.crt with the given mode, and tls.key for its owner only.
func leafVolume(ca, leaf string, mode int32) corev1.VolumeSource {
	from := func(name string, items ...corev1.KeyToPath) corev1.VolumeProjection {
		return corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Items: items}}
	}
	key := corev1.KeyToPath{Key: corev1.TLSPrivateKeyKey, Path: corev1.TLSPrivateKeyKey}
	if mode != ownerOnly {
		key.Mode = new(ownerOnly)
	}
	return corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{DefaultMode: &mode, Sources: []corev1.VolumeProjection{
		from(ca, corev1.KeyToPath{Key: bundleKey, Path: caKey}),
		from(leaf, corev1.KeyToPath{Key: corev1.TLSCertKey, Path: corev1.TLSCertKey}, key),
	}}}
}

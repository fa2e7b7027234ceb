package vpnshoot

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	vpn2Binary = "/bin/vpn-client"
	initName   = "vpn-shoot-init"
	tunDevice  = "/dev/net/tun"
)

// addVPN2 adds the volumes and containers of the VPN2 contract.
func (c *config) addVPN2(pod *corev1.PodSpec, secrets secretNames) {
	pod.SecurityContext = &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}}
	pod.InitContainers = []corev1.Container{c.setupContainer()}

	// Every pod mounts every leaf, and the image picks one by the number that ends POD_NAME.
	var mounts []corev1.VolumeMount
	for i, leaf := range secrets.leaves {
		suffix := ""
		if c.HighAvailability != nil {
			suffix = "-" + strconv.Itoa(i)
		}
		mounts = append(mounts, mount(pod, appName+suffix, "/srv/secrets/vpn-client"+suffix, leafVolume(secrets.ca, leaf, ownerOnly)))
	}
	mounts = append(mounts, mountTLSAuth(pod, secrets), mount(pod, "dev-net-tun", tunDevice, corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: tunDevice, Type: new(corev1.HostPathCharDev)},
	}))

	if c.HighAvailability == nil {
		// No POD_NAME here: a random suffix made of digits would pass for a client's number.
		pod.Containers = []corev1.Container{c.clientContainer(appName, c.Proxy.Header, mounts)}
		return
	}
	for server := range c.HighAvailability.Servers {
		client := c.clientContainer(appName+"-s"+strconv.Itoa(server), c.Proxy.headerFor(server), mounts)
		client.Env = append(client.Env, enabled("IS_HA"), number("VPN_SERVER_INDEX", server), podName())
		pod.Containers = append(pod.Containers, client)
	}
	pod.Containers = append(pod.Containers, c.tunnelController())
}

// sharedEnv is what the setup and the clients both read.
func (c *config) sharedEnv() []corev1.EnvVar {
	env := []corev1.EnvVar{list("IP_FAMILIES", c.IPFamilies), enabled("IS_SHOOT_CLIENT")}
	if c.AutoMTU {
		env = append(env, enabled("OPENVPN_AUTO_MTU"))
	}
	if c.Networks.Tunnel != "" {
		env = append(env, corev1.EnvVar{Name: "VPN_NETWORK", Value: c.Networks.Tunnel})
	}
	return env
}

func (c *config) setupContainer() corev1.Container {
	setup := c.container(initName, requests("30m", "32Mi"))
	setup.Command = []string{vpn2Binary, "setup"}
	setup.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	setup.Env = append(c.sharedEnv(), podName())
	if ha := c.HighAvailability; ha != nil {
		setup.Env = append(setup.Env, enabled("IS_HA"), number("HA_VPN_SERVERS", ha.Servers), number("HA_VPN_CLIENTS", ha.Clients))
		if ha.BondingMode != "" {
			setup.Env = append(setup.Env, corev1.EnvVar{Name: "BONDING_MODE", Value: ha.BondingMode})
		}
	}
	return setup
}

func (c *config) clientContainer(name, header string, mounts []corev1.VolumeMount) corev1.Container {
	client := c.container(name, c.openVPNResources())
	client.SecurityContext = unprivileged()
	client.VolumeMounts = slices.Clone(mounts)
	client.Env = slices.Concat(c.sharedEnv(), c.proxyEnv(header), []corev1.EnvVar{
		{Name: "REVERSED_VPN_HEADER_KEY", Value: c.Proxy.HeaderName},
		{Name: "SEED_POD_NETWORK", Value: c.Networks.SeedPods},
		list("SHOOT_POD_NETWORKS", c.Networks.Pods),
		list("SHOOT_SERVICE_NETWORKS", c.Networks.Services),
		list("SHOOT_NODE_NETWORKS", c.Networks.Nodes),
	})
	return client
}

func (c *config) tunnelController() corev1.Container {
	controller := c.container("tunnel-controller", requests("10m", "10Mi"))
	controller.Command = []string{vpn2Binary, "tunnel-controller"}
	controller.SecurityContext = unprivileged()
	controller.Env = []corev1.EnvVar{
		number("HA_VPN_CLIENTS", c.HighAvailability.Clients),
		number("WATCHDOG_WINDOW_SIZE", 20),
		number("WATCHDOG_THRESHOLD", 8),
		number("WATCHDOG_COOLDOWN", 20),
	}
	controller.ReadinessProbe = &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt32(8080)}},
		InitialDelaySeconds: 5,
		PeriodSeconds:       5,
		TimeoutSeconds:      2,
		SuccessThreshold:    2,
		FailureThreshold:    1,
	}
	return controller
}

func unprivileged() *corev1.SecurityContext {
	return &corev1.SecurityContext{Privileged: new(false), AllowPrivilegeEscalation: new(false), Capabilities: netAdmin()}
}

func enabled(name string) corev1.EnvVar { return corev1.EnvVar{Name: name, Value: "true"} }

func podName() corev1.EnvVar {
	return corev1.EnvVar{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}
}

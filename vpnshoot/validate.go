package vpnshoot

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/planekeys/planekeys/internal/hostname"
)

const (
	maxImage    = 512
	maxReplicas = 20
)

// imagePattern is the grammar of an image reference: [registry[:port]/]path[:tag][@digest].
var imagePattern = regexp.MustCompile(`^` +
	`(([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?` +
	`[a-z0-9]+(([./]|__?|-+)[a-z0-9]+)*` +
	`(:\w[\w.-]{0,127})?` +
	`(@(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}))?$`)

// config is Values that are valid, in normal form and with their defaults filled in.
type config struct {
	Values
	version *version.Version // nil for a current one
}

func (c *config) before(minor uint) bool { return c.version != nil && c.version.Minor() < minor }

// problems collects what is wrong with the input, so that one error can name it all.
type problems field.ErrorList

func (p *problems) add(errs ...*field.Error) { *p = append(*p, errs...) }

func (p *problems) invalid(path *field.Path, value, format string, args ...any) {
	p.add(field.Invalid(path, fmt.Sprintf("%.200s", value), fmt.Sprintf(format, args...)))
}

// reject is invalid for a value that may be secret.
func (p *problems) reject(path *field.Path, cause error) {
	p.add(field.Invalid(path, field.OmitValueType{}, cause.Error()))
}

func (p *problems) err() error {
	errs := make([]error, len(*p))
	for i, err := range *p {
		errs[i] = err
	}
	return errors.Join(errs...)
}

// oneOf returns the choice that value names, in any letter case.
func oneOf[T ~string](p *problems, path *field.Path, value T, choices ...T) T {
	for _, choice := range choices {
		if strings.EqualFold(hostname.Trim(string(value)), string(choice)) {
			return choice
		}
	}
	p.add(field.NotSupported(path, fmt.Sprintf("%.200s", value), choices))
	return ""
}

// Validate reports every fault that [Render] would find in the values. Each is a *field.Error.
func (v Values) Validate() error {
	_, err := newConfig(v)
	return err
}

func newConfig(v Values) (*config, error) {
	var p problems
	c := &config{Values: v}
	if c.Contract = oneOf(&p, field.NewPath("contract"), v.Contract, Legacy, Reversed, VPN2); c.Contract == "" {
		return nil, p.err()
	}
	c.checkUnused(&p)
	c.checkImage(&p)
	c.checkVersion(&p)
	c.checkHighAvailability(&p)
	c.checkNetworks(&p)
	if c.Contract == Legacy {
		c.checkAllowedSources(&p)
	} else {
		c.checkProxy(&p)
	}
	c.checkPod(&p)
	c.Monitoring.check(&p)
	return c, p.err()
}

func (c *config) checkUnused(p *problems) {
	refuse := func(path string, set bool) {
		if set {
			p.add(field.Forbidden(field.NewPath(path), "an image of the "+string(c.Contract)+" contract has no such setting"))
		}
	}
	if c.Contract == Legacy {
		refuse("proxy", c.Proxy != Proxy{})
	} else {
		refuse("allowedSources", len(c.AllowedSources) > 0)
	}
	if c.Contract != VPN2 {
		refuse("highAvailability", c.HighAvailability != nil)
		refuse("ipFamilies", len(c.IPFamilies) > 0)
		refuse("autoMTU", c.AutoMTU)
		refuse("networks.tunnel", c.Networks.Tunnel != "")
	}
}

func (c *config) checkImage(p *problems) {
	path := field.NewPath("image")
	switch c.Image = hostname.Trim(c.Image); {
	case c.Image == "":
		p.add(field.Required(path, ""))
	case len(c.Image) > maxImage:
		p.add(field.TooLong(path, "", maxImage))
	case !imagePattern.MatchString(c.Image):
		p.invalid(path, c.Image, "must be an image reference with a lower-case path, such as registry.example.com/vpn-client:0.51.0")
	}
}

func (c *config) checkVersion(p *problems) {
	text := strings.ToLower(hostname.Trim(c.KubernetesVersion))
	if text == "" {
		return
	}
	path := field.NewPath("kubernetesVersion")
	parsed, err := version.ParseGeneric(text)
	if err != nil || parsed.Major() != 1 {
		p.invalid(path, c.KubernetesVersion, "must be a version such as 1.34 or v1.34.3")
		return
	}
	if c.version = parsed; c.Contract == VPN2 && c.before(25) {
		p.invalid(path, c.KubernetesVersion, "the vpn2 contract needs Kubernetes 1.25 or later")
	}
}

func (c *config) checkHighAvailability(p *problems) {
	if c.HighAvailability == nil {
		return
	}
	path := field.NewPath("highAvailability")
	count := func(name string, n int) int {
		if n < 0 || n > maxReplicas {
			p.add(field.Invalid(path.Child(name), n, fmt.Sprintf("must be from 1 to %d", maxReplicas)))
		}
		return cmp.Or(n, 2)
	}
	ha := *c.HighAvailability
	ha.Servers, ha.Clients = count("servers", ha.Servers), count("clients", ha.Clients)
	if ha.BondingMode != "" {
		ha.BondingMode = oneOf(p, path.Child("bondingMode"), ha.BondingMode, "active-backup", "balance-rr")
	}
	c.HighAvailability = &ha
}

func (c *config) checkPod(p *problems) {
	annotations := field.NewPath("podAnnotations")
	p.add(apivalidation.ValidateAnnotations(c.PodAnnotations, annotations)...)
	for key, value := range c.PodAnnotations {
		if !utf8.ValidString(value) {
			p.invalid(annotations.Key(key), value, "must be UTF-8")
		}
	}
	p.add(metavalidation.ValidateLabels(c.NodeSelector, field.NewPath("nodeSelector"))...)

	if c.Tolerations == nil && c.Contract != VPN2 {
		c.Tolerations = []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}}
	}
	if c.Resources != nil {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			if request, limit := c.Resources.Requests[name], c.Resources.Limits[name]; request.Cmp(limit) > 0 {
				p.invalid(field.NewPath("resources", "requests").Key(string(name)), request.String(), "is above the limit of %s", &limit)
			}
		}
	}
	if c.VPA != nil {
		mode := "Recreate"
		if c.Contract == VPN2 {
			mode = "InPlaceOrRecreate"
		}
		c.VPA = &VPA{UpdateMode: oneOf(p, field.NewPath("vpa", "updateMode"), cmp.Or(c.VPA.UpdateMode, mode),
			"Off", "Initial", "Recreate", "InPlaceOrRecreate")}
	}
}

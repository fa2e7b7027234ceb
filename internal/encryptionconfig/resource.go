package encryptionconfig

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Covers reports whether a selector takes in all that another does. Both are in normal form.
func Covers(selector, other string) bool {
	wanted, isWildcard := strings.CutPrefix(selector, "*.")
	if !isWildcard {
		return selector == other
	}
	_, group, _ := strings.Cut(other, ".")
	return wanted == "*" || wanted == group
}

// Resource returns the normal form of a selector that a user has typed, such as "secrets",
// "deployments.apps", "*.apps", "*." for the core group, or "*.*".
//
// The API server starts on a selector that matches nothing, and then encrypts nothing for it. So this
// refuses every selector that can name neither a built-in resource nor a custom one.
func Resource(text string) (string, error) {
	selector := withoutEmptyGroup(strings.ToLower(strings.TrimSpace(text)))
	name, group, _ := strings.Cut(selector, ".")
	validName := name == "*" || len(validation.IsDNS1035Label(name)) == 0
	validGroup := group == "" || group == "*" || len(validation.IsDNS1123Subdomain(group)) == 0
	if !validName || !validGroup {
		return "", notASelector(text)
	}
	if err := checkSelector(selector); err != nil {
		return "", err
	}
	if selector == "*.*" || isBuiltIn(name, group) || mayBeCustom(name, group) {
		return selector, nil
	}
	return "", fmt.Errorf("the API server stores no %.100q, and would encrypt nothing for it: %s", text, advice(name, group))
}

// builtIn maps each API group of Kubernetes 1.24 to 1.37 to the resources that it keeps in etcd. A
// group with none only answers requests.
func builtIn() map[string]string {
	return map[string]string{
		"": "configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods podtemplates " +
			"replicationcontrollers resourcequotas secrets serviceaccounts services",
		"admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations " +
			"validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
		"apiextensions.k8s.io":         "customresourcedefinitions",
		"apiregistration.k8s.io":       "apiservices",
		"apps":                         "controllerrevisions daemonsets deployments replicasets statefulsets",
		"authentication.k8s.io":        "",
		"authorization.k8s.io":         "",
		"autoscaling":                  "horizontalpodautoscalers",
		"batch":                        "cronjobs jobs",
		"certificates.k8s.io":          "certificatesigningrequests clustertrustbundles podcertificaterequests",
		"coordination.k8s.io":          "leasecandidates leases",
		"discovery.k8s.io":             "endpointslices",
		"flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
		"internal.apiserver.k8s.io":    "storageversions",
		"lifecycle.k8s.io":             "evictionrequests evictions",
		"metrics.k8s.io":               "",
		"networking.k8s.io":            "clustercidrs ingressclasses ingresses ipaddresses networkpolicies servicecidrs",
		"node.k8s.io":                  "runtimeclasses",
		"policy":                       "poddisruptionbudgets podsecuritypolicies",
		"rbac.authorization.k8s.io":    "clusterrolebindings clusterroles rolebindings roles",
		"resource.k8s.io": "deviceclasses devicetaintrules podschedulingcontexts podschedulings resourceclaimparameters resourceclaims " +
			"resourceclaimtemplates resourceclasses resourceclassparameters resourcepoolstatusrequests resourceslices",
		"scheduling.k8s.io":       "compositepodgroups podgroups priorityclasses workloads",
		"storage.k8s.io":          "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses",
		"storagemigration.k8s.io": "storageversionmigrations",
	}
}

func isBuiltIn(name, group string) bool {
	stored := strings.Fields(builtIn()[group])
	return name == "*" && len(stored) > 0 || slices.Contains(stored, name)
}

var version = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

// mayBeCustom reports whether a CustomResourceDefinition could have this name. Its group has a dot,
// and is not a built-in group that was shortened, or padded with a version, "core" or "k8s.io".
func mayBeCustom(name, group string) bool {
	groups := builtIn()
	labels := slices.DeleteFunc(strings.Split(group, "."), version.MatchString)
	if _, isTaken := groups[strings.Join(labels, ".")]; isTaken || !strings.Contains(group, ".") {
		return false
	}
	labels = slices.DeleteFunc(labels, func(label string) bool { return slices.Contains([]string{"core", "k8s", "kubernetes", "io"}, label) })
	for other, stored := range groups {
		if !strings.Contains(" "+stored+" ", " "+name+" ") {
			continue
		}
		isPart := !slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(strings.Split(other, "."), label) })
		if isPart || distance(group, other) <= 1 {
			return false
		}
	}
	return true
}

// shortNames maps kubectl's short names to the plurals that they stand for.
func shortNames() map[string]string {
	return map[string]string{
		"cj": "cronjobs", "cm": "configmaps", "crd": "customresourcedefinitions", "crds": "customresourcedefinitions",
		"csr": "certificatesigningrequests", "deploy": "deployments", "ds": "daemonsets", "ep": "endpoints", "ev": "events",
		"hpa": "horizontalpodautoscalers", "ing": "ingresses", "netpol": "networkpolicies", "no": "nodes", "ns": "namespaces",
		"pdb": "poddisruptionbudgets", "po": "pods", "pv": "persistentvolumes", "pvc": "persistentvolumeclaims",
		"rc": "replicationcontrollers", "rs": "replicasets", "sa": "serviceaccounts", "sc": "storageclasses",
		"sts": "statefulsets", "svc": "services",
	}
}

// advice says what the user may have meant.
func advice(name, group string) string {
	if plural, ok := shortNames()[name]; ok {
		name = plural
	}
	if name == "*" {
		return `write "*." for the core group, and another group in full and with no version, as in "*.apps" or "*.networking.k8s.io"`
	}
	// Three edits turn "policy" into "policies".
	nearest, least := "", min(3, len(name)/3)+1
	for other, stored := range builtIn() {
		for resource := range strings.FieldsSeq(stored) {
			selector := strings.TrimSuffix(resource+"."+other, ".")
			if d := distance(name, resource); d < least || d == least && selector < nearest {
				nearest, least = selector, d
			}
		}
	}
	switch {
	case nearest != "":
		return fmt.Sprintf("write %q", nearest)
	case builtIn()[group] != "" && group != "":
		return fmt.Sprintf("check its spelling, or write %q, which also covers a resource that is newer than this library", "*."+group)
	}
	return `write the plural and the whole group with no version, as in "secrets" or "widgets.example.com"`
}

// distance counts the bytes to insert, delete or replace to turn one text into another.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

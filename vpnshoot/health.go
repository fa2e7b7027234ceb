package vpnshoot

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type condition struct{ name, status, reason, message string }

func conditionOf(object *unstructured.Unstructured, name string) condition {
	conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, entry := range conditions {
		values, _ := entry.(fields)
		text := func(key string) string {
			value, _ := values[key].(string)
			return value
		}
		if text("type") == name {
			return condition{name, text("status"), text("reason"), text("message")}
		}
	}
	return condition{name: name}
}

func (c condition) String() string {
	if c.status == "" {
		return c.name + " is not reported yet"
	}
	return fmt.Sprintf("%s is %s (%s: %s)", c.name, c.status, c.reason, c.message)
}

func integer(object *unstructured.Unstructured, path ...string) int64 {
	n, _, _ := unstructured.NestedInt64(object.Object, path...)
	return n
}

// health returns a finding unless the live object is the wanted one, its controller has seen that,
// and there are no faults.
func health(live *unstructured.Unstructured, wanted Object, faults []string) error {
	if live.GetDeletionTimestamp() != nil {
		return findingf("%s is being deleted", describe(live))
	}
	annotations := live.GetAnnotations()
	for key, secret := range wanted.GetAnnotations() {
		if strings.HasPrefix(key, referencePrefix) && annotations[key] != secret {
			return findingf("%s comes from other manifests than these", describe(live))
		}
	}
	if observed := integer(live, "status", "observedGeneration"); observed != live.GetGeneration() {
		faults = append([]string{fmt.Sprintf("its controller has seen generation %d, not yet %d", observed, live.GetGeneration())}, faults...)
	}
	if len(faults) > 0 {
		return findingf("%s: %s", describe(live), strings.Join(faults, "; "))
	}
	return nil
}

// rolloutFaults says why a Deployment or StatefulSet has not yet replaced all its pods.
func rolloutFaults(workload *unstructured.Unstructured) []string {
	var faults []string
	wanted := integer(workload, "spec", "replicas")
	updated, available := integer(workload, "status", "updatedReplicas"), integer(workload, "status", "availableReplicas")
	if updated < wanted {
		faults = append(faults, fmt.Sprintf("%d of %d pods are updated", updated, wanted))
	}
	if available < wanted {
		faults = append(faults, fmt.Sprintf("%d of %d pods are available", available, wanted))
	}
	if old := integer(workload, "status", "replicas") - min(updated, wanted); old > 0 {
		faults = append(faults, fmt.Sprintf("%d old pods remain", old))
	}
	if len(faults) == 0 {
		return nil
	}
	// These say why, for instance that admission refuses the pod.
	if c := conditionOf(workload, "ReplicaFailure"); c.status == "True" {
		faults = append(faults, c.String())
	}
	if c := conditionOf(workload, "Progressing"); c.status == "False" {
		faults = append(faults, c.String())
	}
	return faults
}

func managedResourceFaults(resource *unstructured.Unstructured) []string {
	var faults []string
	for _, want := range []condition{
		{name: "ResourcesApplied", status: "True"},
		{name: "ResourcesHealthy", status: "True"},
		{name: "ResourcesProgressing", status: "False"},
	} {
		if c := conditionOf(resource, want.name); c.status != want.status {
			faults = append(faults, c.String())
		}
	}
	return faults
}

// deletionObstacle returns the end of a sentence that says why an object has not gone, if that is known.
func deletionObstacle(object *unstructured.Unstructured) string {
	if c := conditionOf(object, "ResourcesApplied"); c.status != "True" && (c.reason == "DeletionFailed" || c.reason == "DeletionPending") {
		return ": " + c.String()
	}
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		return ", with the finalizers " + strings.Join(finalizers, ", ")
	}
	return ""
}

// Package dnszone finds the hosted zone of a domain, and decides at admission which domain a
// cluster may have.
//
// # Matching
//
// [NewIndex] builds an immutable [Index], and [Index.Match] returns the zone with the longest
// domain that a name lies in. It compares whole labels, ignores case and a final dot, and does the
// same work for ten zones as for a hundred thousand.
//
// # Admission
//
// A default domain is one that the operator owns and lends out: the cluster "web" of the project
// "shop" gets web.shop.<default domain>, served with the operator's credentials. Any other domain is
// custom, and its owner brings the zone and the credentials.
//
// [Admitter.Admit] takes a [Cluster], a plain struct that you fill from your own resource, and
// returns its DNS settings completed, or an [*Error] that is also a Kubernetes API status.
// [Admitter.Validate] is its twin for a validating webhook. Both read through the four one-method
// interfaces of [Lookups]. [FromListers] builds those on informer caches, where the default domains
// are labelled Secrets (see [FromSecrets]).
//
// The package talks to no DNS provider. It checks that credentials are complete, not that they
// work or that their owner controls the zone.
package dnszone

// Package adopt reads the keys of a cluster from the layouts of other tools. It builds on packages
// declare and machine.
//
// Each [Source] hands an adopter its roots, and notes the bundles and credentials that the cluster
// runs on. One check compares those with what a Config would produce. Where the Config is at fault,
// the check also knows the fix: [Source.Adoptions] reports it, and [Source.Config] applies it.
package adopt

// Package adopt reads the keys of a cluster from the layouts of other tools. It builds on packages
// declare and machine.
package adopt

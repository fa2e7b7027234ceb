// Package declare turns a Config into the specs of a control plane. It knows nothing of files, or of
// other tools.
package declare

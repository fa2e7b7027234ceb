// Package machine lays a result out as the files of a machine, and says how the components start on
// them and what they need when the files change. It builds on package declare.
package machine

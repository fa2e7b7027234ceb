package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const defaultEndpoint = "127.0.0.1:6443"

type options struct {
	given map[string]bool // by flag name

	dir, endpoint, key string
	serviceCIDRs       []string
	machines           []controlplane.Machine

	plan     bool
	rotation secretsmanager.Rotation // has no Names unless one is asked for

	checks           bool
	etcd, nodeRanges []string

	adopt            []string
	encryptionConfig string
	unencrypted      bool
}

func (o options) kubernetesDir() string { return filepath.Join(o.dir, "kubernetes") }
func (o options) machinesDir() string   { return filepath.Join(o.dir, "machines") }
func (o options) settingsFile() string  { return filepath.Join(o.dir, "settings.json") }

func parseFlags(args []string, usage io.Writer) (options, error) {
	o := options{given: map[string]bool{}}
	flags := flag.NewFlagSet("controlplane", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.StringVar(&o.dir, "dir", "out", "keep the store in `DIR`/state, and write DIR/kubernetes")
	flags.StringVar(&o.endpoint, "endpoint", defaultEndpoint, "the API server's `address`; with no port it means 443")
	flags.Func("service-cidr", "the service `ranges`, comma-separated (default 10.96.0.0/12)", appendTo(&o.serviceCIDRs))
	flags.Func("machines", "every machine as `NAME=IP`, comma-separated; each gets DIR/machines/NAME", o.addMachines)
	flags.StringVar(&o.key, "key", "", "the `algorithm` of new keys: ecdsa-p256, ecdsa-p384, ed25519, rsa-2048, rsa-3072 or rsa-4096")
	flags.BoolVar(&o.plan, "plan", false, "show what would be done, and write nothing")
	flags.BoolVar(&o.checks, "check", false, "ask the running servers, write nothing, and fail if one is behind or does not answer")
	flags.Func("etcd", "with -check: the `addresses` of etcd's members, comma-separated (default: the machines', or 127.0.0.1)", appendTo(&o.etcd))
	flags.Func("nodes", "with -check: the `ranges` in which the Nodes' kubelets are asked, comma-separated", appendTo(&o.nodeRanges))
	flags.Func("rotate", "rotate these `names`, comma-separated; needs -id, and -to or -immediate", appendTo(&o.rotation.Names))
	flags.StringVar(&o.rotation.ID, "id", "", "the rotation's `name`, the same for all its phases")
	to := flags.String("to", "", "the `phase` to enter: trust, switch, done or aborted")
	flags.BoolVar(&o.rotation.Immediate, "immediate", false, "after a leak: replace the keys at once, with no overlap")
	flags.BoolVar(&o.rotation.Rewritten, "rewritten", false, "with -to done: all data was rewritten under the new encryption key")
	flags.Func("adopt", "keep the keys of `DIR`, in kubeadm's layout; repeat it for each machine; needs -encryption-config or -unencrypted", func(dir string) error {
		o.adopt = append(o.adopt, dir)
		return nil
	})
	flags.StringVar(&o.encryptionConfig, "encryption-config", "", "the adopted cluster's encryption configuration `file`")
	flags.BoolVar(&o.unencrypted, "unencrypted", false, "the adopted cluster has no encryption configuration")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	flags.Visit(func(f *flag.Flag) { o.given[f.Name] = true })
	o.rotation.To = secretsmanager.Phase(strings.ToLower(strings.TrimSpace(*to)))
	return o, o.check(flags)
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		entries := strings.Fields(strings.ReplaceAll(strings.ToLower(value), ",", " "))
		if len(entries) == 0 {
			return errors.New("the list is empty")
		}
		*list = append(*list, entries...)
		return nil
	}
}

// addMachines leaves it to the library to judge names and addresses.
func (o *options) addMachines(value string) error {
	for entry := range strings.SplitSeq(value, ",") {
		name, address, ok := strings.Cut(entry, "=")
		if ok {
			o.machines = append(o.machines, controlplane.Machine{Name: name, Address: address})
		} else if strings.TrimSpace(entry) != "" {
			return fmt.Errorf("%q is not NAME=IP", entry)
		}
	}
	if len(o.machines) == 0 {
		return errors.New("the list is empty")
	}
	return nil
}

// check refuses whatever would otherwise be ignored.
func (o options) check(flags *flag.FlagSet) error {
	given, r := o.given, o.rotation
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.dir == "" || slices.Contains(o.adopt, ""):
		return errors.New("-dir and -adopt may not be empty")
	case !given["rotate"] && (given["id"] || given["to"] || r.Immediate || r.Rewritten):
		return errors.New("-id, -to, -immediate and -rewritten need -rotate")
	case given["rotate"] && (!given["id"] || given["to"] == r.Immediate):
		return errors.New("-rotate needs -id, and either -to or -immediate")
	case r.Rewritten && r.To != secretsmanager.PhaseDone:
		return errors.New("-rewritten needs -to done")
	case !given["adopt"] && (given["encryption-config"] || o.unencrypted):
		return errors.New("-encryption-config and -unencrypted need -adopt")
	case given["adopt"] && (o.encryptionConfig != "") == o.unencrypted:
		return errors.New("-adopt needs either -encryption-config FILE, or -unencrypted if the cluster has no encryption configuration")
	case o.checks && (o.plan || given["rotate"] || given["adopt"]):
		return errors.New("-check goes with none of -plan, -rotate and -adopt")
	case !o.checks && (given["etcd"] || given["nodes"]):
		return errors.New("-etcd and -nodes need -check")
	case given["adopt"] && given["rotate"]:
		return errors.New("-adopt and -rotate do not go together: adopt first")
	}
	return nil
}

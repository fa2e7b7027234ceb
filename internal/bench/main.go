// Bench runs planekeys beside Gardener's secrets manager, zone match and registry, and beside
// kubeadm. It prints one row for each piece of work, which ends in "ok" or "short" if it has a target.
//
//	go run .                                   # every row, in about five minutes
//	go run . -rows cached,unchanged -runs 5    # some rows
//	go run . -out ../../docs/performance       # also performance.csv and performance.svg
//
// It needs the programs that "make programs" installs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/planekeys/planekeys/pki"
)

// row is one comparison.
type row struct {
	name, work string
	// target is the ratio to reach, or zero if there is none.
	target float64
	runs   int
	run    func(b *bench, runs int) outcome
}

func allRows() []row {
	return []row{
		{"cached", "Unchanged pass, cached reads (CPU)", 50, 30, cachedPass},
		{"kept", "The same with a manager that is kept (CPU)", 110, 30, keptPass},
		{"unchanged", "Unchanged pass, API server", 17, 30, unchangedPass},
		{"first", "First pass, each side's defaults", 65, 10, firstPassWithDefaults},
		{"first-rsa", "First pass, same RSA sizes", 1.8, 14, firstPassWithRSA},
		{"rotate", "Rotate five CAs, each side's defaults", 20, 6, rotation},
		{"zones", "Zone match among 1,000 zones", 300, 10, zoneMatch},
		{"vpn", "Serialise the VPN objects", 100, 10, serialiseVPN},
		{"kubeadm", "kubeadm's certificates and kubeconfigs", 0, 10, kubeadmPhases},
	}
}

func main() {
	log.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	passed := host(ctx, func(t testing.TB) {
		b := &bench{TB: t, peerSizes: keySizes{pki.RSA3072, pki.RSA4096}}
		if err := b.run(os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
			t.Fatalf("bench: %v", err)
		}
	})
	stop()
	if !passed {
		os.Exit(1)
	}
}

func (b *bench) run(args []string, out, progress io.Writer) error {
	rows := allRows()
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(progress)
	picked := flags.String("rows", strings.Join(names, ","), "the rows to run")
	runs := flags.Int("runs", 0, "how often the sides take turns (default 10 to 30, by row)")
	prefix := flags.String("out", "", "write the figures to `PREFIX`.csv and a chart to PREFIX.svg")
	if err := flags.Parse(args); err != nil {
		return err
	}
	wanted := strings.Split(strings.ReplaceAll(strings.ToLower(*picked), " ", ""), ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("-rows: %q is not one of %s", name, strings.Join(names, ", "))
		}
	}
	if *runs < 0 || flags.NArg() > 0 {
		return errors.New("-runs cannot be negative, and there are no arguments beyond the flags")
	}

	var results []result
	for _, r := range rows {
		if !slices.Contains(wanted, r.name) {
			continue
		}
		if *runs > 0 {
			r.runs = *runs
		}
		fmt.Fprintf(progress, "%s: %d runs\n", r.name, r.runs)
		results = append(results, result{r, r.run(b, r.runs)})
	}
	fmt.Fprintf(out, "%s %s/%s, %d cores\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	if err := writeTable(out, results); err != nil || *prefix == "" {
		return err
	}
	return errors.Join(os.WriteFile(*prefix+".csv", csvOf(results), 0o644), os.WriteFile(*prefix+".svg", chartOf(results), 0o644))
}

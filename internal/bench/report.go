package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// outcome is what a row measured.
type outcome struct {
	// sides are the peer, planekeys, and any that the note speaks of.
	sides []series
	// time is what the ratio compares. count, if set, is shown beside it.
	time, count func(sample) float64
	unit        string
	// cause says where the ratio comes from, if not from doing the same thing faster.
	cause string
	// also is a second target.
	also      string
	alsoHolds bool
	note      string
}

type result struct {
	row
	outcome
}

func (r result) ratio() float64 { return r.sides[0].mean(r.time) / r.sides[1].mean(r.time) }

func (r result) verdict() string {
	switch {
	case r.target == 0:
		return ""
	case r.ratio() >= r.target && (r.also == "" || r.alsoHolds):
		return "ok"
	}
	return "short"
}

func (r result) cost(side int) string {
	text := seconds(r.sides[side].mean(r.time))
	if r.count != nil {
		text += fmt.Sprintf(", %.0f %s", r.sides[side].mean(r.count), r.unit)
	}
	return strings.Replace(text, ", 1 requests", ", 1 request", 1)
}

// digits shows three significant digits, and no exponent.
func digits(x float64) string {
	return strconv.FormatFloat(x, 'f', max(0, min(2, 2-int(math.Log10(x)))), 64)
}

func times(ratio float64) string { return digits(ratio) + "x" }

func seconds(s float64) string {
	for _, unit := range []string{"s", "ms", "µs"} {
		if s >= 1 {
			return digits(s) + " " + unit
		}
		s *= 1000
	}
	return digits(s) + " ns"
}

func writeTable(out io.Writer, results []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tPEER\tOURS\tRATIO\tTARGET\tRESULT")
	for _, r := range results {
		ratio, target := times(r.ratio()), "none"
		if spread := math.Hypot(r.sides[0].uncertainty(r.time), r.sides[1].uncertainty(r.time)); !math.IsNaN(spread) {
			ratio += fmt.Sprintf(" ±%.0f%%", 100*spread)
		}
		if r.cause != "" {
			ratio += " (" + r.cause + ")"
		}
		if r.target > 0 {
			target = strings.TrimSuffix(fmt.Sprintf("%gx, %s", r.target, r.also), ", ") + "\t" + r.verdict()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.work, r.cost(0), r.cost(1), ratio, target)
	}
	fmt.Fprintln(table, "\nFigures are means, and ± is the ratio's standard error.")
	for _, r := range results {
		fmt.Fprintf(table, "- %s (%d runs): %s\n", r.name, r.runs, r.note)
	}
	return table.Flush()
}

// csvOf has a line for each side of each row. Ours also has the ratio and what became of the target.
func csvOf(results []result) []byte {
	lines := [][]string{{
		"row", "work", "side", "samples", "wall_seconds", "cpu_seconds", "allocations", "requests", "writes",
		"relative_standard_error", "ratio", "target", "result",
	}}
	number := func(x float64) string {
		if math.IsNaN(x) {
			return ""
		}
		return strconv.FormatFloat(x, 'g', 6, 64)
	}
	for _, r := range results {
		for i, s := range r.sides {
			var ratio, target, verdict string
			if i == 1 {
				if ratio, verdict = number(r.ratio()), r.verdict(); r.target > 0 {
					target = number(r.target)
				}
			}
			lines = append(lines, []string{
				r.name, r.work, s.label, strconv.Itoa(len(s.samples)), number(s.mean(wall)), number(s.mean(cpu)), number(s.mean(allocations)),
				number(s.mean(requests)), number(s.mean(writes)), number(s.uncertainty(r.time)), ratio, target, verdict,
			})
		}
	}
	var file bytes.Buffer
	_ = csv.NewWriter(&file).WriteAll(lines) // a buffer takes everything
	return file.Bytes()
}

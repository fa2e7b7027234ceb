package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// chartOf draws each ratio as a bar from 1x on a logarithmic scale, with a mark at its target.
func chartOf(results []result) []byte {
	const width, left, right, top, step, bar = 860, 320, 780, 64, 44, 20
	low, high := 0.0, 1.0 // powers of ten
	for _, r := range results {
		low, high = min(low, math.Floor(math.Log10(r.ratio()))), max(high, math.Ceil(math.Log10(max(r.ratio(), r.target))))
	}
	x := func(ratio float64) float64 { return left + (right-left)*(math.Log10(ratio)-low)/(high-low) }
	bottom := top + step*len(results)

	var svg bytes.Buffer
	text := func(x float64, y, size int, anchor, colour, words string) {
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" font-size="%d" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, size, anchor, colour, html.EscapeString(words))
	}
	box := func(from, to float64, y, height int, colour string) {
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", min(from, to), y, math.Abs(to-from), height, colour)
	}
	const ink, faint, grid = "#1f2328", "#59636e", "#d8dee4"
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif">`+"\n", width, bottom+32)
	box(0, width, 0, bottom+32, "#ffffff")
	text(16, 26, 16, "start", ink, "How many times faster planekeys is than the peer")
	text(16, 46, 12, "start", faint, "Logarithmic scale. A black mark is the target, and an orange bar misses one.")
	for power := low; power <= high; power++ {
		at := x(math.Pow(10, power))
		box(at-0.5, at+0.5, top, bottom-top, grid)
		text(at, bottom+18, 12, "middle", faint, fmt.Sprintf("%gx", math.Pow(10, power)))
	}
	for i, r := range results {
		y, colour := top+step*i+(step-bar)/2, "#3b82c4"
		if r.verdict() == "short" {
			colour = "#e08a1e"
		}
		box(x(1), x(r.ratio()), y, bar, colour)
		if r.target > 0 {
			box(x(r.target)-1, x(r.target)+1, y-4, bar+8, ink)
		}
		text(x(max(1, r.ratio(), r.target))+8, y+15, 13, "start", ink, times(r.ratio()))
		if r.cause != "" {
			text(left-12, y+23, 11, "end", faint, r.cause)
			y -= 7
		}
		text(left-12, y+15, 13, "end", ink, r.work)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

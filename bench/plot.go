//go:build linux

package main

import (
	"bytes"
	"fmt"
	"math"
)

type point struct{ parallel, micros float64 }

// drawPlot draws both clients' cost on logarithmic axes.
func drawPlot(ours, theirs []point) []byte {
	x := func(parallel float64) float64 { return 70 + 150*math.Log10(parallel) }
	y := func(micros float64) float64 { return 290 - 120*math.Log10(micros) }
	var svg bytes.Buffer
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }

	add(`<svg xmlns="http://www.w3.org/2000/svg" width="640" height="370" font-family="sans-serif" font-size="13">`)
	add(`<rect width="640" height="370" fill="white"/><text x="20" y="22" font-weight="bold">Client CPU per notification (µs)</text>`)
	for _, micros := range []float64{1, 3, 10, 30, 100} {
		add(`<path d="M70 %.0[1]fH520" stroke="#ddd"/><text x="50" y="%.0[1]f" dy="4" text-anchor="end">%[2]g</text>`, y(micros), micros)
	}
	for _, p := range ours {
		add(`<text x="%.0f" y="335" text-anchor="middle">%g</text>`, x(p.parallel), p.parallel)
	}
	add(`<text x="295" y="358" text-anchor="middle">runs at a time</text>`)
	line := func(name, color string, points []point) {
		for i, p := range points {
			from := points[max(0, i-1)]
			add(`<path d="M%.0f %.0fL%.0f %.0f" stroke="%s" stroke-width="2"/>`, x(from.parallel), y(from.micros), x(p.parallel), y(p.micros), color)
			add(`<circle cx="%.0[1]f" cy="%.0[2]f" r="4" fill="%[3]s"/><text x="%.0[1]f" y="%.0[2]f" dy="-9" text-anchor="middle" fill="%[3]s">%.1[4]f</text>`, x(p.parallel), y(p.micros), color, p.micros)
		}
		add(`<text x="535" y="%.0f" dy="4" fill="%s">%s</text>`, y(points[len(points)-1].micros), color, name)
	}
	line("official client", "#c2410c", theirs)
	line("Troupe", "#1d4ed8", ours)
	add(`</svg>`)
	return svg.Bytes()
}

package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Chart draws the backlog with and without rebalancing, on the same axes.
type Chart struct{ With, Without []Point }

func (c Chart) extent() (seconds float64, backlog int) {
	seconds, backlog = 1, 1
	for _, p := range slices.Concat(c.With, c.Without) {
		seconds, backlog = max(seconds, p.Seconds), max(backlog, p.Backlog)
	}
	return seconds, backlog
}

// at returns the backlog at a time. A curve is straight between its points, and stays where it ended.
func at(curve []Point, seconds float64) float64 {
	i, _ := slices.BinarySearchFunc(curve, seconds, func(p Point, t float64) int { return cmp.Compare(p.Seconds, t) })
	before, after := curve[max(i-1, 0)], curve[min(i, len(curve)-1)]
	if before == after {
		return float64(after.Backlog)
	}
	return float64(before.Backlog) + float64(after.Backlog-before.Backlog)*(seconds-before.Seconds)/(after.Seconds-before.Seconds)
}

// Text returns the chart as lines for a terminal.
func (c Chart) Text() []string {
	const columns, rows = 64, 12
	seconds, backlog := c.extent()
	height := func(curve []Point, column int) int {
		return int(math.Round(rows * at(curve, seconds*float64(column)/columns) / float64(backlog)))
	}
	lines := []string{"Messages waiting: █ with rebalancing, ░ without"}
	for row := rows; row > 0; row-- {
		label := ""
		if row%(rows/2) == 0 {
			label = fmt.Sprint(backlog * row / rows)
		}
		cells := slices.Repeat([]rune{' '}, columns)
		for column := range cells {
			if height(c.With, column) >= row {
				cells[column] = '█'
			} else if height(c.Without, column) >= row {
				cells[column] = '░'
			}
		}
		lines = append(lines, strings.TrimRight(fmt.Sprintf("%9s │%s", label, string(cells)), " "))
	}
	return append(lines,
		fmt.Sprintf("%9s └%s", "0", strings.Repeat("─", columns)),
		fmt.Sprintf("%12s%*.0f s", "0", columns-3, seconds))
}

// SVG returns the chart as a document.
func (c Chart) SVG() string {
	const left, top, width, height, ticks = 80, 50, 640, 270, 4
	seconds, backlog := c.extent()
	var svg strings.Builder
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 360" font-family="sans-serif" font-size="13" role="img">
<title>Messages waiting, with and without rebalancing</title>
<rect width="760" height="360" fill="white"/>
<text x="80" y="28" font-weight="bold">Messages waiting</text>
`)
	for i := range ticks + 1 {
		x, y := left+width*i/ticks, top+height-height*i/ticks
		fmt.Fprintf(&svg, `<path d="M%d %dh%d" stroke="#ddd"/><text x="%d" y="%d" text-anchor="end">%d</text>`, left, y, width, left-8, y+4, backlog*i/ticks)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="middle">%.0f s</text>`+"\n", x, top+height+22, seconds*float64(i)/ticks)
	}
	draw := func(curve []Point, name, colour string, legend int) {
		fmt.Fprintf(&svg, `<text x="%d" y="28" fill="%s">— %s</text>`+"\n", legend, colour, name)
		fmt.Fprintf(&svg, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, colour)
		for _, p := range curve {
			fmt.Fprintf(&svg, "%.1f,%.1f ", left+width*p.Seconds/seconds, top+height*(1-float64(p.Backlog)/float64(backlog)))
		}
		svg.WriteString("\"/>\n")
	}
	draw(c.Without, "without", "#b45309", 640)
	draw(c.With, "with rebalancing", "#1d4ed8", 490)
	return svg.String() + "</svg>\n"
}

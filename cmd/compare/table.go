package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"quipu/cmd/internal/load"
)

// table gathers the timed rounds.
type table struct{ rows []*row }

type row struct {
	figure string
	nodes  int
	unit   load.Unit
	// A number for each round, by system.
	rates, costs map[string][]float64
}

func (t *table) add(system string, nodes int, results []load.Result) {
	for _, result := range results {
		i := slices.IndexFunc(t.rows, func(r *row) bool { return r.figure == result.Figure && r.nodes == nodes })
		if i < 0 {
			i = len(t.rows)
			t.rows = append(t.rows, &row{result.Figure, nodes, result.Unit, map[string][]float64{}, map[string][]float64{}})
		}
		r := t.rows[i]
		r.rates[system], r.costs[system] = append(r.rates[system], result.Rate()), append(r.costs[system], result.Cost())
	}
}

// format gives the table in Markdown: medians, with the range of the rates.
func (t *table) format(systems []string) string {
	if len(t.rows) == 0 {
		return ""
	}
	both := slices.Contains(systems, quipuName) && slices.Contains(systems, kafkaName)
	head := []string{"Workload", "Nodes", "Unit"}
	for _, system := range systems {
		title := strings.ToUpper(system[:1]) + system[1:]
		head = append(head, title+", a second", title+", µs each")
	}
	if both {
		head = append(head, "Quipu ÷ Kafka")
	}
	lines := [][]string{head, slices.Repeat([]string{"---"}, len(head))}
	for _, r := range t.rows {
		cells := []string{r.figure, strconv.Itoa(r.nodes), string(r.unit)}
		for _, system := range systems {
			cells = append(cells, spread(r.rates[system]), figure(median(r.costs[system])))
		}
		if both {
			cells = append(cells, fmt.Sprintf("%.2f", median(r.rates[quipuName])/median(r.rates[kafkaName])))
		}
		lines = append(lines, cells)
	}
	var text strings.Builder
	for _, cells := range lines {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	return text.String()
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64) string {
	if len(values) == 0 {
		return "no round"
	}
	return fmt.Sprintf("%s (%s to %s)", figure(median(values)), figure(slices.Min(values)), figure(slices.Max(values)))
}

// figure gives three significant digits, which is more than rounds agree on.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for at := len(text) - 3; rounded >= 1000 && at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"quipu/cmd/internal/load"
)

// results has a record for each workload and size of cluster.
type results map[string]*record

func key(workload string, nodes int) string { return fmt.Sprintf("%s on %d", workload, nodes) }

// A record is what one run found of one stage.
type record struct {
	Date    string `json:"date"`
	Machine string `json:"machine"`
	// Rounds has, by system or size and then by figure, a number for each round.
	Rounds map[string]map[string][]float64 `json:"rounds"`
	// WarmSeconds is how long Kafka warmed. Steady says that it needed no more.
	WarmSeconds int  `json:"warm_seconds,omitempty"`
	Steady      bool `json:"steady,omitempty"`
	// LeaderChanges are by system. Suspicions are Quipu's elections and fencings.
	LeaderChanges map[string]int `json:"leader_changes,omitempty"`
	Suspicions    int            `json:"suspicions,omitempty"`
	Failures      []string       `json:"failures,omitempty"`
}

func newRecord() *record {
	return &record{
		Date: time.Now().Format(time.DateOnly), Machine: machine(),
		Rounds: map[string]map[string][]float64{}, LeaderChanges: map[string]int{},
	}
}

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // not every processor tells its name
	if found := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); found != nil {
		model = string(found[1])
	}
	return fmt.Sprintf("%d cores (%s)", runtime.NumCPU(), model)
}

func rowsOf(workload string, nodes int) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.workload != workload || r.nodes != nodes })
}

func (r *record) add(system, workload string, nodes int, figures map[string]float64) {
	for _, row := range rowsOf(workload, nodes) {
		if value, given := figures[row.figure]; given {
			r.addValue(system, row.figure, value)
		}
	}
}

func (r *record) addValue(column, figure string, value float64) {
	if r.Rounds[column] == nil {
		r.Rounds[column] = map[string][]float64{}
	}
	r.Rounds[column][figure] = append(r.Rounds[column][figure], math.Round(value*1000)/1000)
}

func (r *record) rounds(system string) (count int) {
	for _, values := range r.Rounds[system] {
		count = max(count, len(values))
	}
	return count
}

// A line is a row with its numbers.
type line struct {
	row
	quipu, caching, kafka []float64
	// own has the rounds of the row's figure in ownBaselines, if it has one.
	own []float64
}

func (all results) lines() (lines []line) {
	for _, row := range rows {
		if r := all[key(row.workload, row.nodes)]; r != nil {
			lines = append(lines, line{
				row, r.Rounds[quipuName][row.figure], r.Rounds[cachingName][row.figure], r.Rounds[kafkaName][row.figure],
				r.Rounds[quipuName][ownBaselines[row.figure]],
			})
		}
	}
	return lines
}

// advantage is how many times better Quipu's median is than Kafka's, if both are known.
func (l line) advantage() (float64, bool) { return l.overKafka(l.quipu) }

func (l line) overKafka(rounds []float64) (float64, bool) {
	if len(rounds) == 0 || len(l.kafka) == 0 {
		return 0, false
	}
	ratio := median(rounds) / median(l.kafka)
	if l.better == lower {
		ratio = 1 / ratio
	}
	return ratio, ratio > 0 && !math.IsInf(ratio, 0)
}

// verdict gives an advantage, with its target if there is one.
func (l line) verdict(rounds []float64, target float64) string {
	advantage, known := l.overKafka(rounds)
	text := times(advantage)
	if len(l.own) > 0 && len(rounds) > 0 {
		advantage, known = median(rounds)/median(l.own), true
		text = times(advantage) + " of Quipu's " + ownBaselines[l.figure]
	}
	switch {
	case !known:
		return ""
	case advantage < target:
		return fmt.Sprintf("%s (misses %s)", text, times(target))
	case target > 0:
		return fmt.Sprintf("%s (target %s)", text, times(target))
	}
	return text
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return load.Digits(values[0])
	}
	return fmt.Sprintf("%s (%s to %s)", load.Digits(median(values)), load.Digits(slices.Min(values)), load.Digits(slices.Max(values)))
}

func times(ratio float64) string { return load.Digits(ratio) + "×" }

// table gives the medians and ranges, in Markdown.
func (all results) table() string {
	text := "| Figure | Nodes | Kafka, not syncing | Quipu, syncing | Advantage | Quipu with `write.caching` | Advantage |\n|---|---|---|---|---|---|---|\n"
	for _, l := range all.lines() {
		kafka := spread(l.kafka)
		if len(l.kafka) > 0 && len(l.kafka) != len(l.quipu) {
			kafka += fmt.Sprint("; rounds: ", len(l.kafka))
		}
		text += fmt.Sprintf("| %s | %d | %s | %s | %s | %s | %s |\n", l.title, l.nodes, kafka,
			spread(l.quipu), l.verdict(l.quipu, l.target), spread(l.caching), l.verdict(l.caching, l.cachingTarget))
	}
	return text
}

func measured(records []*record) string {
	var places []string
	for _, r := range records {
		places = append(places, r.Date+" on "+r.Machine)
	}
	slices.Sort(places)
	return "Measured " + strings.Join(slices.Compact(places), ", and ") + "."
}

// remarks says where the table comes from, and what else happened.
func (all results) remarks() string {
	var text strings.Builder
	var records []*record
	var warmed, failures []string
	var quipuChanges, kafkaChanges, suspicions int
	for _, name := range slices.Sorted(maps.Keys(all)) {
		r := all[name]
		if strings.HasPrefix(name, scalePrefix) || name == copyName {
			continue
		}
		records = append(records, r)
		if r.WarmSeconds > 0 && r.Steady {
			warmed = append(warmed, fmt.Sprintf("%s, %d", name, r.WarmSeconds))
		} else if r.WarmSeconds > 0 {
			warmed = append(warmed, fmt.Sprintf("%s, %d (the limit)", name, r.WarmSeconds))
		}
		if len(r.Failures) > 0 {
			failures = append(failures, fmt.Sprintf("%s, %d", name, len(r.Failures)))
		}
		quipuChanges += r.LeaderChanges[quipuName] + r.LeaderChanges[cachingName]
		kafkaChanges, suspicions = kafkaChanges+r.LeaderChanges[kafkaName], suspicions+r.Suspicions
	}
	fmt.Fprintf(&text, "- %s\n", measured(records))
	if len(warmed) > 0 {
		fmt.Fprintf(&text, "- Seconds that Kafka warmed: %s.\n", strings.Join(warmed, "; "))
	}
	fmt.Fprintf(&text, "- Changes of a partition's leader under load: Quipu %d, Kafka %d. Quipu's elections and fencings under load: %d.\n",
		quipuChanges, kafkaChanges, suspicions)
	if len(failures) > 0 {
		fmt.Fprintf(&text, "- Rounds that failed, and are not in the table: %s.\n", strings.Join(failures, "; "))
	}
	return text.String()
}

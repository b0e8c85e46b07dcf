package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func recordOf(workload string, nodes int, quipu, kafka []float64) *record {
	r := newRecord()
	for system, values := range map[string][]float64{quipuName: quipu, kafkaName: kafka} {
		for _, value := range values {
			r.add(system, workload, nodes, map[string]float64{workload: value})
		}
	}
	return r
}

func TestARunReplacesItsOwnRowsAndLeavesTheRestOfThePage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "speed.md")
	if err := os.WriteFile(path, []byte("Before\r\n"+benchDelimiters.begin+"old\n"+benchDelimiters.end+"After\n"+scaleDelimiters.begin+scaleDelimiters.end+copyDelimiters.begin+copyDelimiters.end), 0o600); err != nil {
		t.Fatal(err)
	}
	nodes := newRecord()
	for size, output := range map[string]string{"5": "40.0", "15": "100", "50": "360"} {
		const unit = "idle-messages/s"
		nodes.addValue(size, unit, metricsOf("goos: linux\nBenchmarkClusterSize/nodes=5-2 \t 1\t 9 ns/op\t " + output + " " + unit + "\nPASS\n")[unit])
	}
	offsets := recordOf("offsets", 3, []float64{1_234_567, 50_000, 80_000}, []float64{45_000, 35_000, 40_000})
	offsets.addValue(cachingName, "offsets", 160_000)
	copies := newRecord()
	for figure, value := range map[string]float64{"megabytes": 500, "bulk": 800, "mirror": 200, "backup": 100, "restore": 600, "mirror memory": 90, "backup memory": 80, "restore memory": 250} {
		copies.addValue(copyCases[0].key(), figure, value)
	}
	for _, run := range []results{
		{copyName: copies},
		{scalePrefix + "nodes": nodes},
		{key("offsets", 3): recordOf("offsets", 3, []float64{1}, []float64{1})},
		{key("failover", 3): recordOf("failover", 3, []float64{100, 300, 200}, []float64{12_000})},
		{key("offsets", 3): offsets},
	} {
		p, err := openPage(path)
		if err != nil {
			t.Fatal(err)
		}
		for name, r := range run {
			p.results[name] = r
		}
		if err := p.write(); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := os.ReadFile(path)
	for _, want := range []string{"Before\n" + benchDelimiters.begin + "![", benchDelimiters.end + "After\n", "second | 40 | 100 | 360 | 9× |\n",
		"| 1 | 6 | 500 | 800 | mirror | 200 | 0.25× (misses 0.5×) | 90 |\n", "| restore | 600 | 0.75× | 250 (misses 200) |\n", `---|
| offsets: commits a second | 3 | 40,000 (35,000 to 45,000) | 80,000 (50,000 to 1,230,000) | 2× (misses 2.5×) | 160,000 | 4× |
| failover: longest wait in ms | 3 | 12,000; rounds: 1 | 200 (100 to 300) | 60× (target 50×) |  |  |

`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	svg, _ := os.ReadFile(strings.TrimSuffix(path, "md") + "svg")
	if err := xml.Unmarshal(svg, &chart); err != nil || !slices.Contains(chart.Texts, "60×") {
		t.Errorf("the chart says %q (%v)", chart.Texts, err)
	}
}

func TestAFigureThatKafkaLacksIsComparedWithQuipusOwn(t *testing.T) {
	r := newRecord()
	r.add(quipuName, "queue", 3, map[string]float64{"queue": 1000, "queue-by-key": 400})
	r.add(kafkaName, "queue", 3, map[string]float64{"queue": 100})
	if table, want := (results{key("queue", 3): r}).table(), "| 3 |  | 400 | 0.4× of Quipu's queue (misses 0.5×) |"; !strings.Contains(table, want) {
		t.Errorf("no %q in:\n%s", want, table)
	}
}

func TestEveryRowHasAStageAndEveryStageARow(t *testing.T) {
	covered := 0
	for _, b := range allSeries() {
		for _, s := range b.stages {
			if covered += len(rowsOf(s.name, b.nodes)); len(rowsOf(s.name, b.nodes)) == 0 {
				t.Errorf("%s has no row", key(s.name, b.nodes))
			}
		}
	}
	if covered != len(rows) {
		t.Errorf("the stages give %d rows of %d", covered, len(rows))
	}
}

func TestAWorkloadThatRunsAloneGivesKafkaItsWholeWarming(t *testing.T) {
	alone := allSeries()[1].only(func(s stage) bool { return s.name == "offsets" }).stages
	if len(alone) != 1 || alone[0].leastWarming < 3*time.Minute {
		t.Errorf("the stages are %+v", alone)
	}
}

func TestKafkaIsWarmOnlyWhenItGainsNoMoreAndCompilesLittle(t *testing.T) {
	level := warmUpRound{rate: 1000, cost: 100, used: time.Second}
	after := func(last warmUpRound) []warmUpRound {
		return append(slices.Repeat([]warmUpRound{level}, window), slices.Repeat([]warmUpRound{last}, window)...)
	}
	if !steady(after(level)) {
		t.Error("level laps are not steady")
	}
	for name, laps := range map[string][]warmUpRound{
		"too few":   after(level)[1:],
		"faster":    after(warmUpRound{rate: 1100, cost: 100, used: time.Second}),
		"cheaper":   after(warmUpRound{rate: 1000, cost: 90, used: time.Second}),
		"compiling": after(warmUpRound{rate: 1000, cost: 100, used: time.Second, compiling: time.Second / 5}),
	} {
		if steady(laps) {
			t.Errorf("%s: taken for steady", name)
		}
	}
}

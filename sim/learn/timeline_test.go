package learn

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/sim/report"
)

var pageData = regexp.MustCompile(`(?s)<script id="data" type="application/json">(.*?)</script>`)

// scenesOfPage reads back what a browser would be given.
func scenesOfPage(t *testing.T, timeline *report.Timeline) []*report.Timeline {
	var page strings.Builder
	if err := timeline.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	first := &report.Timeline{}
	if err := json.Unmarshal([]byte(pageData.FindStringSubmatch(page.String())[1]), first); err != nil {
		t.Fatal(err)
	}
	return append([]*report.Timeline{first}, first.LaterScenes...)
}

// eventsByScene gives the transcript's account of each scene that has a cluster.
func eventsByScene(script *Script, passages []Passage) (scenes [][]string) {
	for i, step := range script.steps {
		if step.verb == "cluster" {
			scenes = append(scenes, nil)
		}
		for _, p := range passages {
			if p.Position == i && p.Kind == Event {
				scenes[len(scenes)-1] = append(scenes[len(scenes)-1], p.Text)
			}
		}
	}
	return scenes
}

// The page's lanes come from watching each turn of each broker, and the transcript from
// snapshots at rest. So each is a check on the other.
func TestALessonsPageShowsWhatItsTranscriptTells(t *testing.T) {
	eachLesson(t, func(t *testing.T, name, source string) {
		want, _ := mustPlay(t, source, Options{})
		got, result := mustPlay(t, source, Options{Timeline: true})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("recording changed the run:\n%s", diff)
		}
		script, _ := Lesson(name) // It has just played.
		scenes, told := scenesOfPage(t, result.Timeline), eventsByScene(script, result.Passages)
		if len(scenes) != len(told) || scenes[0].Title != script.Question || len(scenes[0].Facts) != len(result.Outcomes) {
			t.Fatalf("the page %q has %d scenes and %d outcomes", scenes[0].Title, len(scenes), len(scenes[0].Facts))
		}
		for i, scene := range scenes {
			if len(scene.Clients) == 0 || len(scene.Drawings) < 2 {
				t.Errorf("scene %d has %d clients and %d drawings", i+1, len(scene.Clients), len(scene.Drawings))
			}
			story := checkStory(t, scene, told[i])
			checkNodes(t, scene, strings.Join(told[i], "\n"))
			for _, p := range scene.Partitions {
				checkPartition(t, scene, p, story)
			}
		}
	})
}

// checkStory finds each event of the transcript on the page, in order.
func checkStory(t *testing.T, scene *report.Timeline, told []string) (story []report.Event) {
	for _, e := range scene.Events {
		if len(story) < len(told) && e.Who == lessonSource && e.Text == told[len(story)] {
			story = append(story, e)
		}
	}
	if len(story) < len(told) {
		t.Errorf("the page lacks %q", told[len(story)])
	}
	return story
}

// checkNodes counts each node's processes, and those that end before the scene does.
func checkNodes(t *testing.T, scene *report.Timeline, told string) {
	for _, lane := range scene.Nodes {
		count := func(what string) int { return strings.Count(told, lane.Name+" "+what) }
		var started, ended, faults int
		for _, span := range lane.Spans {
			switch span.Kind {
			case report.Fault:
				faults++
			case report.Running:
				if started++; span.To < scene.End {
					ended++
				}
			}
		}
		if started != 1+count("starts again") || ended != count("crashes")+count("loses power") || faults < ended || faults > 0 && count("") == 0 {
			t.Errorf("%s starts %d times, ends %d times and has %d faults, in:\n%s", lane.Name, started, ended, faults, told)
		}
	}
}

// lastAt is the last entry at or before a time.
func lastAt[T any](entries []T, at time.Duration, when func(T) time.Duration) (last T) {
	for _, e := range entries {
		if when(e) <= at {
			last = e
		}
	}
	return last
}

func checkPartition(t *testing.T, scene *report.Timeline, p *report.Partition, story []report.Event) {
	if slices.ContainsFunc(p.Roles, func(r report.Roles) bool { return r.Deleted }) || strings.Contains(p.Name, "(") {
		t.Errorf("%s is deleted or made again, which no script can do", p.Name)
	}
	if strings.HasPrefix(p.Name, "__") {
		return
	}
	rolesAt := func(at time.Duration) report.Roles {
		return lastAt(p.Roles, at, func(r report.Roles) time.Duration { return r.At })
	}
	// Wherever the transcript speaks, the leader on the page is the one that it last named.
	want := fmt.Sprintf("%s is elected leader of %s, in epoch 0.", p.Roles[0].Leader, p.Name)
	for _, e := range append(slices.Clone(story), report.Event{At: scene.End}) {
		if strings.Contains(e.Text, "is elected leader of "+p.Name+",") {
			want = e.Text
		} else if e.Text != "" {
			continue
		}
		if roles := rolesAt(e.At); want != fmt.Sprintf("%s is elected leader of %s, in epoch %d.", roles.Leader, p.Name, roles.LeaderEpoch) {
			t.Errorf("at %v the page has %+v, and the transcript %q", e.At, roles, want)
		}
	}
	for _, r := range p.Replicas {
		checkRemovals(t, p.Name, r, story)
	}
	for _, d := range scene.Drawings {
		if isr := slices.Sorted(slices.Values(rolesAt(d.At).ISR)); d.Who == p.Name && len(p.Replicas) > 1 && len(isr) > 0 && !strings.Contains(d.Text, "  "+strings.Join(isr, " ")+" (minimum") {
			t.Errorf("at %v the page has the ISR %v beside\n%s", d.At, isr, d.Text)
		}
	}
}

// checkRemovals has a log lose records on the page exactly if it does in the transcript.
func checkRemovals(t *testing.T, partition string, r *report.Replica, story []report.Event) {
	tells := func(pattern string) bool {
		return slices.ContainsFunc(story, func(e report.Event) bool { return regexp.MustCompile(pattern).MatchString(e.Text) })
	}
	var shortened, advanced bool
	var start, end int64
	for _, s := range r.States {
		var to int64
		if len(s.Log) > 0 {
			to = int64(s.Log[len(s.Log)-1].To)
		}
		start = max(start, int64(s.LogStartOffset))
		shortened, advanced, end = shortened || max(to, start) < end, start > 0, to
	}
	// A leader that wakes from a pause may append and truncate between two snapshots.
	if told := tells(`^` + r.Node + ` (truncates|had not synced) .* of ` + partition); shortened != told && !tells(r.Node+" runs again") && !tells("^Compaction") {
		t.Errorf("%s's copy of %s gets shorter on the page: %t; in the transcript: %t", r.Node, partition, shortened, told)
	}
	if told := tells(`^Retention deletes .* ` + partition + ` now starts`); advanced != told {
		t.Errorf("%s loses its start on the page: %t; in the transcript: %t", partition, advanced, told)
	}
}

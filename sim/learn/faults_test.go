package learn

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Each script holds itself to what its faults must bring about.
func TestEachFaultDoesWhatItSays(t *testing.T) {
	for name, source := range map[string]string{
		"an isolated follower leaves the ISR, and returns":  "isolate n3\nwait 15s\nexpect shrunk, not rejoined, not elected\nheal n3\nwait 10s\nexpect rejoined",
		"nodes isolated together keep their majority":       "isolate n2 n3\nwait 30s\nexpect elected, new-controller",
		"a cut holds up replication":                        "cut n1 n2\nwrite shop a\nexpect waiting, not acknowledged\nheal\nwait 10s\nexpect acknowledged",
		"a cut between followers does not":                  "cut n2 n3 one-way=yes\nwrite shop a\nexpect acknowledged, not waiting",
		"the end of one fault does not mend another's link": "isolate n3\ncut n1 n3\nheal n1\nwait 15s\nexpect shrunk, not rejoined",
		"a pause lasts until it is ended":                   "pause n2\nwait 1m\nexpect shrunk, not rejoined\nresume n2\nwait 10s\nexpect rejoined",
		"a crash ends a pause":                              "pause n2\ncrash n2\nrestart n2\nwait 5s\nexpect rejoined",
		"a wiped node copies the log again":                 "write shop a\nwipe leader\nrestart n1\nwait 10s\ncrash n2\nexpect rejoined, not lost, not cut, not unsynced",
		"no copy outlives the wiping of all":                "write shop a\nwipe all\nrestart all\nexpect lost",
		"a copy on a running node is not lost":              "write shop a\nwipe n1 n2\nexpect no-controller, not lost",
		"full disks take no writes, until there is room":    "fill all\nwrite shop 1..100\nexpect not acknowledged\nheal\nwait 1m\nexpect acknowledged, not lost",
		"a safeguard is off from the start of its scene":    "expect unguarded\nlose replies shop\nwrite shop a\nheal\nwait 1m\nexpect resent\nwithout retry-dedupe\nwithout set-aside",
		"a classic group outlives its coordinator":          "group g orders protocol=classic\njoin g ann\nstep Crash\ncrash coordinator:g\nwrite shop a\nwait 20s\nexpect read, not doubled",
		"a transaction outlives its coordinator":            "topic out\nwrite shop a\nprocessor x orders out\nprocess x 1\ncrash coordinator\ncommit x\nexpect shrunk, not refused",
		"an expectation is about the outcomes asked for":    "producer p orders acks=1\nstall n1\nwrite p a\ncrash n1\noutcome shop\nexpect not lost\noutcome p\nexpect lost",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mustPlay(t, shop+source, Options{})
		})
	}
}

func TestALessonLeftAtAnyStopIsTheSameScene(t *testing.T) {
	eachLesson(t, func(t *testing.T, name, _ string) {
		lesson, err := Lesson(name)
		if err != nil {
			t.Fatal(err)
		}
		stops := lesson.Stops()
		soFar := lesson.Prefix(stops[len(stops)/2])
		want, err := soFar.Play(&strings.Builder{}, Options{Picture: true})
		if err != nil || want.Picture == nil {
			t.Fatalf("there is no picture: %v", err)
		}
		_, got := mustPlay(t, soFar.LastScene(), Options{Picture: true})
		got.Picture.Time = want.Picture.Time // An expectation may have had to ask for offsets.
		if diff := cmp.Diff(want.Picture, got.Picture); diff != "" {
			t.Error(diff)
		}
	})
}

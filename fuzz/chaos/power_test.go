package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

func needPowerCuts(t *testing.T) {
	t.Helper()
	if err := whyNoPowerCuts(); err != nil {
		t.Skipf("this process cannot stage a power cut: %v", err)
	}
}

func TestAPowerCutKeepsWhatWasSyncedAndLosesTheRest(t *testing.T) {
	needPowerCuts(t)
	d, err := newDisk()
	if err != nil {
		t.Fatal(err)
	}
	defer d.close()
	file, err := os.Create(filepath.Join(d.path(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	write := func(text string) error { _, err := file.WriteString(text); return err }
	if err := errors.Join(write("synced"), file.Sync(), write(" and written"), file.Close(), d.cutPower()); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadFile(filepath.Join(d.path(), "file")); string(left) != "synced" {
		t.Errorf("%q is left: %v", left, err)
	}
}

func TestPowerCutsLoseNothingUnderTheDefaults(t *testing.T) {
	t.Parallel()
	needPowerCuts(t)
	const moment = 300 * time.Millisecond
	p := newPlan(1, 0)
	p.nodes, p.mode, p.topicSettings, p.storms = 3, worker.ExactlyOnce, nil, []storm{
		{faults: []fault{{kind: powerCut, victims: []int32{1, 2, 3}, then: moment}}, calm: 2 * sessionTime},
		{faults: []fault{{kind: powerCut, victims: []int32{1, 2}, writeback: 1}, {kind: kill, target: 3, then: moment}}},
	}
	expectNoViolation(t, play(t, p))
}

func TestWhatAPowerCutLosesUnderWriteCachingIsCaught(t *testing.T) {
	t.Parallel()
	needPowerCuts(t)
	blackout := fault{kind: powerCut, victims: []int32{1, 2, 3}}
	r := startRound(t, plan{nodes: 3, topicSettings: []string{"write.caching=true"}, storms: []storm{{faults: []fault{blackout}}}})
	r.startLogClients()
	// One cut may come just after a sync in the background, and lose nothing.
	for range 3 {
		before, now := 0, 0
		r.note(func(e *evidence) { before = e.acknowledged })
		harness.Eventually(t, "records to be acknowledged", func() error {
			if r.note(func(e *evidence) { now = e.acknowledged }); now < before+100 {
				return errors.New("too few are")
			}
			return nil
		})
		r.injectFault(blackout)
		r.heal()
		r.StartAll()
	}
	// Which promise is named first depends on whether a lost record had been read.
	if violation, _ := r.conclude().judge(); violation == nil {
		t.Error("the judges found nothing")
	} else {
		t.Log(violation)
	}
}

func TestSeedsCutThePowerOfAnyNumberOfNodesUnlessThatIsDropped(t *testing.T) {
	sizes := map[int]bool{}
	for seed := range uint64(40) {
		p := newPlan(seed, roundTime)
		for _, f := range p.powerCuts() {
			sizes[len(f.victims)] = true
		}
		if p.dropPowerCuts(); len(p.powerCuts()) > 0 {
			t.Errorf("seed %d keeps a power cut", seed)
		}
	}
	for size := 1; size <= 5; size++ {
		if !sizes[size] {
			t.Errorf("no seed cuts the power of %d nodes", size)
		}
	}
}

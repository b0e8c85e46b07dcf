package main

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/fuzz/mutants/mutant"
)

func TestMutantsThatAreTriedTogetherGetTheVerdictsThatTheyWouldAlone(t *testing.T) {
	const unreached, failsEarly, failsLate, changes, changesThenFails, withPartner, partner, seeds = 1, 2, 3, 4, 5, 6, 7, 100
	numbers, want := []int{}, map[int]verdict{}
	for number := 1; number <= 40; number++ {
		numbers, want[number] = append(numbers, number), verdict{Reached: seeds}
	}
	want[unreached], want[changes] = verdict{}, verdict{Reached: seeds, Changed: 10}
	want[failsEarly], want[failsLate] = verdict{Seed: 1, Broken: "x", Reached: seeds}, verdict{Seed: 77, Broken: "x", Reached: seeds}
	want[changesThenFails] = verdict{Seed: 95, Broken: "x", Reached: seeds, Changed: 9}

	var mutex sync.Mutex
	got, count, s := map[int]verdict{}, 0, search{}
	for seed := range uint64(seeds) {
		s.unmutated = append(s.unmutated, mutant.Run{Seed: seed + 1, Hash: "usual", Reached: numbers[1:]})
	}
	s.run = func(_ context.Context, on []int, list []uint64) (runs []mutant.Run, _ error) {
		mutex.Lock()
		defer mutex.Unlock()
		has := func(number int) bool { return slices.Contains(on, number) }
		for _, seed := range list {
			count++
			if has(failsEarly) || has(failsLate) && seed == 77 || has(changesThenFails) && seed == 95 || has(withPartner) && has(partner) && seed == 50 {
				return append(runs, mutant.Run{Seed: seed, Broken: "x"}), nil
			}
			run := mutant.Run{Seed: seed, Hash: "usual"}
			if (has(changes) || has(changesThenFails)) && seed%10 == 0 {
				run.Hash = "other"
			}
			runs = append(runs, run)
		}
		return runs, nil
	}
	s.conclude = func(number int, v verdict) error {
		mutex.Lock()
		defer mutex.Unlock()
		if _, twice := got[number]; twice {
			t.Errorf("mutant %d has two verdicts", number)
		}
		got[number] = v
		return nil
	}
	if err := s.tryAll(t.Context(), numbers); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if alone := len(numbers) * seeds; count > alone/2 {
		t.Errorf("it took %d runs, and would take %d with each mutant alone", count, alone)
	}
}

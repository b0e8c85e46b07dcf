package decompress

import (
	"slices"
	"testing"

	"quipu/core/storage/record"
	"quipu/sim/world"
)

func TestWorkThatIsTooLargeWaitsForOneDecompressorAndDelaysNoOther(t *testing.T) {
	w := world.New(1)
	defer w.Close()
	f := NewPool(w.AddMachine("n1").Boot().Clock)
	var ordinary, large []func(error)
	finished := 0
	work := func(in *record.Decompressor, end func(error)) {
		if in.Large() {
			large = append(large, end)
		} else {
			ordinary = append(ordinary, end)
		}
	}
	expect := func(want ...int) {
		t.Helper()
		if got := []int{len(ordinary), len(large), finished}; !slices.Equal(got, want) {
			t.Fatalf("ordinary, large and finished work is %v, want %v", got, want)
		}
	}
	for range Concurrency + 2 {
		f.ForWrite(work, func(error) { finished++ })
	}
	expect(Concurrency, 0, 0)
	ordinary[0](record.ErrNeedsLargeDecompressor)
	ordinary[1](record.ErrNeedsLargeDecompressor)
	expect(Concurrency+2, 1, 0)
	f.ForRead(work, func(error) { finished++ })
	large[0](nil)
	expect(Concurrency+3, 2, 1)
}

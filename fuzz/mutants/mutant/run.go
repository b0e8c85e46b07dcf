package mutant

// Run is what the runner prints of one seed.
type Run struct {
	Seed uint64
	Hash string
	// Broken is the promise that the run broke, if any.
	Broken string
	// Reached lists the mutants that would have made a difference to the run.
	Reached []int
}

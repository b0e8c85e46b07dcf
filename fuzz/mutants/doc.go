// Command mutants measures the simulator. It makes small mechanical changes to core, runs seeds
// on each until one fails, and lists the changes that no seed noticed. `make mutants` runs it.
//
// A change to a low package of core has nearly everything compiled again, which takes as long as 300
// seeds. Go's mutation libraries pay that for each mutant, and then run `go test`. So this command writes
// all the mutants that it has drawn into one -overlay, each behind a call to package mutant, and builds
// once. A process then has one of them switched on.
//
// The same calls tell, with none switched on, which seeds reach each mutant. A seed always gives the same
// run, so the others cannot notice it and are not run.
//
// Nearly all the time would go to survivors, each of which meets every seed. Most of them change no
// trace, so those are switched on together, and a seed that then has its usual trace is run only once for all.
package main

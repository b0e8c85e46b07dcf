// Command runner runs the seeds that are its arguments, one at a time, until one fails. It prints a
// line of JSON for each. The command mutants builds it, with its overlay.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"quipu/fuzz/mutants/mutant"
	"quipu/sim"
	"quipu/sim/plan"
)

// A mutant may loop or allocate without end. The limit is on processor time, so that a busy machine finds no mutant.
const (
	maxSeedTime = 15 * time.Second
	maxHeap     = 3 << 30
)

func main() {
	log.SetFlags(0)
	debug.SetGCPercent(800)
	debug.SetMemoryLimit(maxHeap / 2)
	var seedBegan atomic.Int64
	go enforceLimits(&seedBegan)
	atStart := mutant.TakeReached()
	for _, arg := range os.Args[1:] {
		seed, err := strconv.ParseUint(arg, 10, 64)
		check(err)
		seedBegan.Store(int64(processorTime()))
		result, err := sim.Run(plan.Generate(seed), sim.Options{})
		check(err)
		line := mutant.Run{Seed: seed, Hash: result.TraceHash, Reached: append(mutant.TakeReached(), atStart...)}
		if !result.OK {
			line.Broken = result.Violation.Promise
		}
		check(json.NewEncoder(os.Stdout).Encode(line))
		if !result.OK {
			return
		}
	}
}

func enforceLimits(seedBegan *atomic.Int64) {
	for range time.Tick(200 * time.Millisecond) {
		var memory runtime.MemStats
		if runtime.ReadMemStats(&memory); memory.HeapAlloc > maxHeap {
			log.Fatal("the run needs memory without end")
		}
		if processorTime()-time.Duration(seedBegan.Load()) > maxSeedTime {
			log.Fatal("the run does not end")
		}
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

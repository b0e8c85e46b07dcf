package sim

import (
	"time"

	"quipu/sim/plan"
	"quipu/sim/report"
	"quipu/sim/world"
)

// Record is [Run], and gives the run's timeline too. The result is the same.
func Record(p *plan.Plan, options Options) (Result, *report.Timeline, error) {
	recorder, trace := report.NewRecorder(), options.Trace
	var last time.Duration
	options.recorder, options.Trace = recorder, func(e world.TraceEntry) {
		last = e.At
		recorder.RecordTrace(e)
		if trace != nil {
			trace(e)
		}
	}
	result, err := Run(p, options)
	if err != nil {
		return result, nil, err
	}
	// A run's last line tells of its violation, or of the last node's stop.
	timeline, err := recorder.Finish(last, result.Violation)
	return result, timeline, err
}

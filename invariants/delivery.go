package invariants

// The promises that a worker with retries and dead letters is held to.
const (
	NeverRepeated   = "at-most-once never runs a record twice"
	EveryInputEnds  = "each input ends processed or dead-lettered"
	EndsOnce        = "exactly-once ends each input once"
	OnlyGuiltyBlame = "a record is dead-lettered only after its due attempts"
)

// DeliveryMode is what a group of workers promises.
type DeliveryMode int

// The modes.
const (
	AtLeastOnce DeliveryMode = iota
	AtMostOnce
	ExactlyOnce
)

// Job is what happened to one input.
type Job struct {
	Input Place
	// Runs counts the calls of the handler, and Failures those that failed.
	Runs, Failures int
	// Announced counts the times that a worker set out to note that it was running
	// this record. If it then died, of whatever cause, the record may be blamed.
	Announced int
	// Done and Dead are the keys of its output and of its dead letter.
	Done, Dead string
}

// Deliveries is what a group of workers did to a topic that it has drained.
type Deliveries struct {
	Mode DeliveryMode
	// Attempts is how many a record is due.
	Attempts int
	Jobs     []Job
	// Outputs are the histories that outputs and dead letters went to, each with its final read.
	Outputs []*History
}

// Check holds the workers to their mode.
func (d *Deliveries) Check() *Violation {
	f, v := (&Transactions{Histories: d.Outputs}).fates()
	if v != nil {
		return v
	}
	visible := map[string]int{}
	for _, h := range d.Outputs {
		for _, e := range h.Final.Entries {
			if e.Kind == RecordEntry && (!e.Transactional || f[e.Message] == committed) {
				visible[e.Key]++
			}
		}
	}
	for _, job := range d.Jobs {
		if v := d.checkJob(job, visible[job.Done], visible[job.Dead]); v != nil {
			return v
		}
	}
	return nil
}

func (d *Deliveries) checkJob(job Job, done, dead int) *Violation {
	broken := func(promise string) *Violation {
		return Broken(promise, "offset %d of %s ran %d times, failed %d times and was announced %d times, and has %d outputs and %d dead letters",
			job.Input.Offset, job.Input.Partition, job.Runs, job.Failures, job.Announced, done, dead)
	}
	switch {
	case d.Mode == AtMostOnce && (job.Runs > 1 || done+dead > 1):
		return broken(NeverRepeated)
	case d.Mode != AtMostOnce && done+dead == 0:
		return broken(EveryInputEnds)
	case d.Mode == ExactlyOnce && done+dead > 1:
		return broken(EndsOnce)
	case dead > 0 && job.Announced < d.Attempts && (job.Failures == 0 || job.Failures+job.Announced < d.Attempts):
		return broken(OnlyGuiltyBlame)
	}
	return nil
}

package workload

import "github.com/twmb/franz-go/pkg/kmsg"

// JudgedCount is the name under which [Result.Counts] says how many answers of an API were judged.
func JudgedCount(api kmsg.Key) string { return "judged_" + api.Name() }

// judged records that a checker has compared the contents of one answer with what it knows the answer
// may say. Call it where the comparison is made, and not for an answer that was only received, or excused.
// A test of package sim fails if ordinary seeds judge no answer of some API that brokers serve.
func (r *Run) judged(api kmsg.Key) { r.history.counts[JudgedCount(api)]++ }

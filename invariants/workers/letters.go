package workers

import "fmt"

// Letter is a dead letter, and what has truly been done with it: "", "replayed" or "discarded".
type Letter struct {
	Offset int64
	State  string
}

// Progress is what a replay has stored of a partition's letters.
type Progress struct {
	SettledBelow, Replayed int64
	OutOfOrder             int
	StateOf                func(offset int64) string
}

// Check compares the progress with all letters. A pass from the oldest that was waiting has just got to the offset passed.
func (p Progress) Check(letters []Letter, passed int64) string {
	replayed, outOfOrder, oldest := int64(0), 0, true
	for _, l := range letters {
		switch {
		case l.Offset < p.SettledBelow && l.State == "":
			return fmt.Sprintf("the letter at offset %d waits, and all below %d are said to be settled", l.Offset, p.SettledBelow)
		case l.Offset < p.SettledBelow:
			if l.State == "replayed" {
				replayed++
			}
			continue
		case p.StateOf(l.Offset) != l.State:
			return fmt.Sprintf("the letter at offset %d is %q, and is said to be %q", l.Offset, l.State, p.StateOf(l.Offset))
		case l.State != "" && oldest && l.Offset < passed:
			return fmt.Sprintf("nothing waits up to offset %d, and only what is below %d is said to be settled", l.Offset, p.SettledBelow)
		case l.State != "":
			outOfOrder++
		}
		oldest = false
	}
	if replayed != p.Replayed || outOfOrder < p.OutOfOrder {
		return fmt.Sprintf("%d letters below offset %d are replayed and %d after it are settled, and it says %d and %d", replayed, p.SettledBelow, outOfOrder, p.Replayed, p.OutOfOrder)
	}
	return ""
}

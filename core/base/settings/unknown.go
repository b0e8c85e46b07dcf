package settings

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// UnknownError reports a name that is in no table.
type UnknownError struct {
	// Kind is "topic", "node" or "group".
	Kind, Name, Nearest string
}

func (e *UnknownError) Error() string {
	return fmt.Sprintf("unknown %s setting %.80q; the nearest known one is %s", e.Kind, e.Name, e.Nearest)
}

// comparedBytes bounds the work of finding the nearest name. No known name is longer.
const comparedBytes = 64

// nearest finds the setting that a person most likely meant. A topic's name for
// a setting leads to the node's name for it, and the other way round.
func nearest(name string, known []*Setting) string {
	name = strings.ToLower(name[:min(len(name), comparedBytes)])
	var otherName string
	if setting := Topics.byName[name]; setting != nil && len(setting.NodeNames) > 0 {
		otherName = setting.NodeNames[0]
	}
	best, bestDistance := "", math.MaxInt
	for _, setting := range known {
		if setting.Name == otherName || slices.Contains(setting.NodeNames, name) {
			return setting.Name
		}
		if d := editDistance(name, setting.Name); d < bestDistance && setting.Support != Refused {
			best, bestDistance = setting.Name, d
		}
	}
	return best
}

// editDistance counts the bytes that must be added, dropped or changed to turn a into b.
func editDistance(a, b string) int {
	distances := append(make([]int, 0, 2*comparedBytes), make([]int, len(b)+1)...) // on the stack
	for j := range distances {
		distances[j] = j
	}
	for i := range len(a) {
		diagonal := distances[0]
		distances[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, distances[j+1] = distances[j+1], min(diagonal, distances[j]+1, distances[j+1]+1)
		}
	}
	return distances[len(b)]
}

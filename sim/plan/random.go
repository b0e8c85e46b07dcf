package plan

import (
	"math/rand/v2"
	"time"
)

// rng is a random stream, with the draws that plans are made of.
type rng struct{ *rand.Rand }

func (r rng) chance(p float64) bool { return r.Float64() < p }

// duration draws a time, rounded so that a plan is easy to read.
func (r rng) duration(least, most time.Duration) Duration {
	drawn := least + time.Duration(r.Int64N(int64(most-least)+1))
	if drawn > 20*time.Millisecond {
		return Duration(drawn.Round(time.Millisecond))
	}
	return Duration(drawn.Round(10 * time.Microsecond))
}

// oneOf picks among the values. One that is listed twice is twice as likely.
func oneOf[T any](r rng, values ...T) T { return values[r.IntN(len(values))] }

type weighted[T any] struct {
	value  T
	weight int
}

// byWeight picks one of the values.
func byWeight[T any](r rng, choices []weighted[T]) T {
	total := 0
	for _, choice := range choices {
		total += choice.weight
	}
	i := 0
	for left := r.IntN(total); left >= choices[i].weight; i++ {
		left -= choices[i].weight
	}
	return choices[i].value
}

// someOf takes each weight for a chance in a hundred.
func someOf[T any](r rng, choices []weighted[T]) (chosen []T) {
	for _, choice := range choices {
		if r.IntN(100) < choice.weight {
			chosen = append(chosen, choice.value)
		}
	}
	return chosen
}

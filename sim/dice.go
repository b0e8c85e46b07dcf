package sim

import (
	"math/rand/v2"
	"time"
)

// dice is a random stream, with the draws that plans are made of.
type dice struct{ *rand.Rand }

func (d dice) chance(p float64) bool { return d.Float64() < p }

// duration draws a time, rounded so that a plan is easy to read.
func (d dice) duration(least, most time.Duration) Duration {
	drawn := least + time.Duration(d.Int64N(int64(most-least)+1))
	if drawn > 20*time.Millisecond {
		return Duration(drawn.Round(time.Millisecond))
	}
	return Duration(drawn.Round(10 * time.Microsecond))
}

// oneOf picks among the values. One that is listed twice is twice as likely.
func oneOf[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

type weighted[T any] struct {
	value  T
	weight int
}

// byWeight picks one of the values.
func byWeight[T any](d dice, choices []weighted[T]) T {
	total := 0
	for _, choice := range choices {
		total += choice.weight
	}
	i := 0
	for left := d.IntN(total); left >= choices[i].weight; i++ {
		left -= choices[i].weight
	}
	return choices[i].value
}

// someOf takes each weight for a chance in a hundred.
func someOf[T any](d dice, choices []weighted[T]) (chosen []T) {
	for _, choice := range choices {
		if d.IntN(100) < choice.weight {
			chosen = append(chosen, choice.value)
		}
	}
	return chosen
}

package countdown_test

import (
	"slices"
	"testing"

	"quipu/core/base/countdown"
)

func TestAnswersThatComeAtOnceDoNotEndTheWaitEarly(t *testing.T) {
	for n := range 3 {
		var order []int
		countdown.Each(n, func(i int, done func()) {
			done()
			order = append(order, i)
		}, func() { order = append(order, n) })
		if want := []int{0, 1, 2}[:n+1]; !slices.Equal(order, want) {
			t.Errorf("%d parts ran as %v, want %v", n, order, want)
		}
	}
}

func TestOnlyTheLastAnswerEndsTheWait(t *testing.T) {
	var c countdown.Counter
	c.Add(2)
	if got := []bool{c.Done(), c.Done(), c.Done()}; !slices.Equal(got, []bool{false, false, true}) {
		t.Errorf("two parts and their starter gave %v", got)
	}
}

func TestUseAfterTheLastAnswerBreaksTheInvariant(t *testing.T) {
	for name, use := range map[string]func(*countdown.Counter){
		"Add":  func(c *countdown.Counter) { c.Add(1) },
		"Done": func(c *countdown.Counter) { c.Done() },
	} {
		t.Run(name, func(t *testing.T) {
			var c countdown.Counter
			c.Done()
			defer func() {
				if recover() == nil {
					t.Error("nothing failed")
				}
			}()
			use(&c)
		})
	}
}

package guard

// AllEnabled reports that no rule is switched off, as on every serving node. An invariant that
// rests on several rules is asserted only then, so that a checker and not a panic finds the harm.
func (g *Guard) AllEnabled() bool { return g == nil || len(g.off) == 0 }

package fault

import (
	"time"

	"quipu/invariants/replicas"
)

// nowOrAtFileOperation calls apply now or, if the fault has an amount, that many file
// operations from now. It then reports false, and records the fault itself when it takes effect.
func (f injection) nowOrAtFileOperation(apply func() bool) bool {
	if f.Amount == 0 || !f.node.Up() {
		return apply()
	}
	f.node.Disk().AtOperation(f.Amount, func() {
		if !f.finished && apply() {
			f.record()
		}
	})
	return false
}

func (f injection) crash() bool {
	return f.nowOrAtFileOperation(func() bool {
		if !f.node.Up() {
			return false
		}
		f.node.endAndRestart(f.node.Crash, f.duration())
		return true
	})
}

// cutPower is skipped if it could take the last whole copy of a topic with
// write.caching, unless the plan is reckless.
func (f injection) cutPower() bool {
	n := f.node
	return f.nowOrAtFileOperation(func() bool {
		switch {
		case n.StoppedCleanly:
			n.endAndRestart(n.PowerOff, f.duration())
		case f.plan.Reckless || f.checker.MustSurvive(n.ID, replicas.PowerCut):
			n.endAndRestart(func() {
				n.PowerOff()
				f.checker.RecoveryPointsMayBeLost(n.ID)
				f.checker.Damaged(n.ID, replicas.PowerCut)
			}, f.duration())
		default:
			return false
		}
		return true
	})
}

func (f injection) stop() bool { return f.node.shutDown(f.duration(), f.Amount > 0) }

func (f injection) upgrade() bool {
	if f.node.upgraded {
		return false
	}
	f.node.liftFeatureLevel()
	f.stop()
	return true
}

func (f injection) pause() bool {
	f.node.Pause(f.duration())
	return f.node.Up()
}

// stutter pauses the process again and again. It runs often enough that nobody takes it for dead.
func (f injection) stutter() bool {
	until, pause := f.world.Now()+f.duration(), max(f.amountInMilliseconds(), time.Millisecond)
	var pauseAgain func()
	pauseAgain = func() {
		if f.world.Now() < until && !f.healed && (!f.finished || f.node.Neglected) {
			f.node.Pause(pause)
			f.world.After(pause+pause/20, pauseAgain)
		}
	}
	pauseAgain()
	return true
}

func (f injection) jumpClock() bool {
	// The jump may fall in the middle of a turn, in which the broker has already
	// read its clock. So the checker must learn of the time before the jump too.
	f.checker.ObserveClock(f.node.Wall())
	f.node.ShiftWall(f.amountInMilliseconds())
	return true
}

func (f injection) neglect() bool {
	f.node.Neglected = true
	return true
}

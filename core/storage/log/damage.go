package log

import (
	"cmp"
	"errors"
	"fmt"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// DamageIsNotATail is the rule that bad bytes in synced data take a log out of
// service. Otherwise recovery cuts there as it would at a torn tail, and one
// flipped bit makes a short log that looks healthy, and may lead.
var DamageIsNotATail = guard.NewRule(25, "damage-is-not-a-tail", "Jepsen on NATS 2.12.1")

var markDamage = guard.NewMark("log: damage was found")

// Damage says that a log's files no longer hold what was stored in them.
type Damage struct {
	// File is the path within the data folder.
	File string `cbor:"1,keyasint"`
	// Offset is the first that may be affected, and Position its byte in File.
	Offset   ids.Offset `cbor:"2,keyasint"`
	Position int64      `cbor:"3,keyasint"`
	Cause    string     `cbor:"4,keyasint"`
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at offset %d (byte %d): %s", d.File, d.Offset, d.Position, d.Cause)
}

func isDamage(err error) bool {
	_, is := errors.AsType[*Damage](err)
	return is
}

// remember puts damage into the checkpoint. Recovery reads only the log's end,
// so after a restart the log would otherwise look sound again.
func (l *Log) remember(damage *Damage) {
	if l.store.guard.Holds(DamageIsNotATail) && l.progress.Damage == (Damage{}) {
		l.store.guard.Reach(markDamage)
		l.progress.Damage = *damage
		l.await(&l.store.checkpoint.sharedJob, func(error) { l.store.checkpoint.touch() })
	}
}

// syncDamaged makes a damaged log's files durable at a stop. Its sound parts may be the only copy.
func (l *Log) syncDamaged() {
	done := func(err error) { l.store.unclean = cmp.Or(l.store.unclean, err) }
	l.await(&l.store.rootSync, done)
	l.run(func(f folder) error {
		found, err := f.list()
		if err != nil || len(found.segments) == 0 {
			return err
		}
		return f.syncLatest(found)
	}, done)
}

// noticed takes the log out of service if a reader's error is damage.
func (l *Log) noticed(err error) {
	damage, is := errors.AsType[*Damage](err)
	// A sync that is just failing may have taken unsynced bytes with it. That is
	// no damage, and the sync's own error is on its way.
	if is && l.store.guard.Holds(DamageIsNotATail) && (!l.syncer.running || damage.Offset < l.progress.RecoveryPoint) {
		l.fail(err)
	}
}

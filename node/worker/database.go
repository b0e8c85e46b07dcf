package worker

import (
	"cmp"
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// defaultConnections bounds the transactions on a database whose pool has no limit of its own.
	defaultConnections = 8
	// slotPenaltyTime is how long a worker uses one connection less, after the database has refused one.
	slotPenaltyTime = time.Minute
)

// A database is what the [SQL] handlers of one worker share of a connection pool.
type database struct {
	// slots has an entry for each transaction that is open or being opened, and for each that was refused.
	slots chan struct{}
	open  atomic.Int32
	// checked has the tables that have been searched for ids without a scope.
	checked sync.Map
}

func newDatabase(db *sql.DB) *database {
	return &database{slots: make(chan struct{}, cmp.Or(db.Stats().MaxOpenConnections, defaultConnections))}
}

// database returns the one that goes with a pool. The first to be offered is kept.
func (w *worker) database(db *sql.DB, offered *database) *database {
	shared, _ := w.databases.LoadOrStore(db, offered)
	return shared.(*database)
}

func (d *database) acquire(ctx context.Context) error {
	select {
	case d.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *database) release() { <-d.slots }

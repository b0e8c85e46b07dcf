package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// SQL makes a handler's changes to a database happen exactly once for each id. It
// stores the id in the same database transaction as the changes, so a crash leaves
// both or neither, and a repeat finds the id and does nothing.
//
// An id counts within its group and topic. Outside [Run], as in a test, there is no group.
//
// A worker has at most 8 transactions open on a database, or as many as
// [sql.DB.SetMaxOpenConns] says, and fewer if the database refuses connections. The wait
// for a connection does not count towards [Config.Timeout].
//
// Its statements are PostgreSQL's.
type SQL struct {
	DB *sql.DB
	// Table holds the ids. Two effects of one record in one group need a table each,
	// or they stop the worker. The default is "processed_messages".
	Table string
	// ID gives a record's id. Without it, or where it gives "", the id is the
	// record's topic, partition, offset and time, which catches redelivery but not
	// a producer's own repeats.
	ID func(*kgo.Record) string
	// Scope, unless empty, takes the place of the group and the topic: all the records
	// of the handlers that name it, and the same table, share their ids.
	Scope string
}

var tableName = regexp.MustCompile(`^[a-zA-Z_]\w*(\.[a-zA-Z_]\w*)?$`)

func (s SQL) table() string { return cmp.Or(s.Table, "processed_messages") }

func (s SQL) statement(format string) (string, error) {
	if s.DB == nil {
		return "", errors.New("the SQL helper needs a database")
	}
	table := s.table()
	if !tableName.MatchString(table) {
		return "", fmt.Errorf("%q is not a table's name", table)
	}
	return fmt.Sprintf(format, table), nil
}

func (s SQL) execute(ctx context.Context, format string, args ...any) error {
	statement, err := s.statement(format)
	if err == nil {
		_, err = s.DB.ExecContext(ctx, statement, args...)
	}
	return err
}

// CreateTable makes the table of ids, unless it exists.
func (s SQL) CreateTable(ctx context.Context) error {
	const create = "CREATE TABLE IF NOT EXISTS %s (id CHAR(64) PRIMARY KEY, processed_at BIGINT NOT NULL)"
	if s.execute(ctx, create) == nil {
		return nil
	}
	return s.execute(ctx, create) // of two workers that start together, one can lose the race
}

// Forget deletes the table's ids that are older than the window, whichever group stored
// them. Ids are kept until it is called.
func (s SQL) Forget(ctx context.Context, window time.Duration) error {
	return s.execute(ctx, "DELETE FROM %s WHERE processed_at < $1", time.Now().Add(-window).UnixMilli())
}

// Handler gives a handler that runs apply in a transaction, unless the record's id
// is already stored. Apply must make its changes through tx, and not end it. It
// should emit nothing, since a crash after the database's commit would lose that.
//
// A database that cannot store the id is no record's fault. The handler waits half
// a minute for one that is down, and then stops the worker with a [Halt].
func (s SQL) Handler(apply func(ctx context.Context, tx *sql.Tx, m *Message) error) Handler {
	insert, badConfig := s.statement("INSERT INTO %[1]s (id, processed_at) SELECT CAST($1 AS CHAR(64)), CAST($2 AS BIGINT) " +
		"WHERE NOT EXISTS (SELECT 1 FROM %[1]s WHERE id = $3) ON CONFLICT DO NOTHING")
	if badConfig != nil {
		return func(context.Context, *Message) error { return Halt(badConfig) }
	}
	own := newDatabase(s.DB)
	return func(ctx context.Context, m *Message) error {
		a := &sqlAttempt{SQL: s, database: own, message: m, insert: insert, apply: apply, warnOnce: slog.Warn}
		// A handler that wraps this one may pass on a context of its own, or a message of its own.
		w, _ := ctx.Value(workerKey{}).(*worker)
		if m.state != nil {
			w, a.timer = m.state.worker, m.state.timer
		}
		if w != nil {
			a.database, a.group, a.warnOnce = w.database(s.DB, own), w.config.Group, w.warnOnce
		}
		id := s.id(m.Record)
		a.key, a.unscopedKey = keysOf(id, scoped(id, s.Scope, a.group, m.Topic))
		effect := sqlEffect{handler: own, db: s.DB, table: strings.ToLower(s.table()), key: a.key}
		if s.Scope == "" && m.state.hasConflictingEffect(effect) {
			return Halt(fmt.Errorf("two SQL handlers store one record's id in table %s, so the second would take every record for a repeat: "+
				"give each its own Table, or make both changes in one handler", s.table()))
		}
		err := a.run(ctx)
		if err == nil {
			m.state.addEffect(effect)
		}
		return err
	}
}

// A sqlEffect is an id that a handler has stored, or found stored, during an attempt.
type sqlEffect struct {
	// handler stands for one result of [SQL.Handler].
	handler    *database
	db         *sql.DB
	table, key string
}

func (a *attemptState) addEffect(effect sqlEffect) {
	if a != nil {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.effects = append(a.effects, effect)
	}
}

// hasConflictingEffect reports whether another handler has used the same id in the same table.
func (a *attemptState) hasConflictingEffect(e sqlEffect) bool {
	if a == nil {
		return false
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return slices.ContainsFunc(a.effects, func(earlier sqlEffect) bool {
		return earlier.key == e.key && earlier.table == e.table && earlier.db == e.db && earlier.handler != e.handler
	})
}

// keysOf fits an id, of any bytes and length, into a column of text. The first release's
// key is all hexadecimal, and so can be told from one with a scope.
func keysOf(id, scopedID string) (key, unscopedKey string) {
	return "s" + fmt.Sprintf("%x", sha256.Sum256([]byte(scopedID)))[1:], fmt.Sprintf("%x", sha256.Sum256([]byte(id)))
}

// maxInsertFailures is how often a database that is up may refuse to store an id. A
// deadlock passes; a missing table does not.
const maxInsertFailures = 3

// A sqlAttempt is one call of the handler.
type sqlAttempt struct {
	SQL
	*database
	message  *Message
	timer    *attemptTimer
	group    string
	insert   string
	apply    func(context.Context, *sql.Tx, *Message) error
	warnOnce func(string, ...any)

	key, unscopedKey string

	insertFailures int
	failingSince   time.Time
}

// unstoredError says that apply has not run, because the database did not take the id.
type unstoredError struct{ error }

func (a *sqlAttempt) run(ctx context.Context) error {
	ctx, cancel := a.timer.withoutTimeout(ctx)
	defer cancel()
	for ; ; sleep(ctx, 2*retryPause) {
		err := a.tryTransaction(ctx)
		unstored, again := errors.AsType[unstoredError](err)
		if !again {
			return err
		}
		if a.failingSince.IsZero() {
			a.failingSince = time.Now()
		}
		if a.insertFailures == maxInsertFailures || time.Since(a.failingSince) > connectTimeout {
			return Halt(fmt.Errorf("storing a record's id in the database: %w", unstored.error))
		}
	}
}

// tryTransaction waits for its turn, and runs one transaction.
func (a *sqlAttempt) tryTransaction(ctx context.Context) error {
	a.timer.pause()
	if err := a.acquire(ctx); err != nil {
		return err
	}
	ctx, cancel := a.timer.start(ctx)
	defer cancel()
	a.checkScopes(ctx)
	tx, err := a.DB.BeginTx(ctx, nil)
	if err != nil && ctx.Err() == nil && a.open.Load() > 0 {
		// The database is up, and has no more connections for us. So this slot stays taken.
		time.AfterFunc(slotPenaltyTime, a.release)
		a.failingSince = time.Time{}
		return unstoredError{err}
	}
	defer a.release()
	if err != nil {
		return cmp.Or(ctx.Err(), error(unstoredError{err}))
	}
	a.open.Add(1)
	defer a.open.Add(-1)
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	fresh, err := a.storeID(ctx, tx)
	if err != nil {
		if _ = tx.Rollback(); a.DB.PingContext(ctx) == nil {
			a.insertFailures++
		}
		return cmp.Or(ctx.Err(), error(unstoredError{err}))
	}
	if !fresh {
		return nil
	}
	if err := a.apply(ctx, tx, a.message); err != nil {
		return err
	}
	return tx.Commit()
}

// storeID reports false if the id was there already.
func (a *sqlAttempt) storeID(ctx context.Context, tx *sql.Tx) (fresh bool, err error) {
	// Of two transactions with one id, the second waits here for the first to end.
	inserted, err := tx.ExecContext(ctx, a.insert, a.key, time.Now().UnixMilli(), a.unscopedKey)
	if err != nil {
		return false, err
	}
	rows, err := inserted.RowsAffected()
	return rows > 0, err
}

// checkScopes warns once if the table has ids without a scope. It ignores errors, which the transaction
// will report.
func (a *sqlAttempt) checkScopes(ctx context.Context) {
	if _, done := a.checked.Load(a.Table); done {
		return
	}
	query, _ := a.statement("SELECT EXISTS (SELECT 1 FROM %s WHERE id < 'g')") // the handler has checked the name
	var found bool
	if a.DB.QueryRowContext(ctx, query).Scan(&found) != nil {
		return
	}
	if _, done := a.checked.LoadOrStore(a.Table, true); found && !done {
		warnOfUnscopedIDs(a.warnOnce, "their table")
	}
}

func (s SQL) id(r *kgo.Record) string {
	if s.ID != nil {
		if id := s.ID(r); id != "" {
			return "id " + id
		}
	}
	return fmt.Sprintf("at %s %d %d %d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli())
}

package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// SQL makes a handler's changes to a database happen exactly once for each id. It
// stores the id in the same database transaction as the changes, so a crash leaves
// both or neither, and a repeat finds the id and does nothing.
//
// Its statements are PostgreSQL's.
type SQL struct {
	DB *sql.DB
	// Table holds the ids. Give each kind of effect its own. The default is
	// "processed_messages".
	Table string
	// ID gives a record's id. Without it, or where it gives "", the id is the
	// record's topic, partition, offset and time, which catches redelivery but not
	// a producer's own repeats.
	ID func(*kgo.Record) string
}

var tableName = regexp.MustCompile(`^[a-zA-Z_]\w*(\.[a-zA-Z_]\w*)?$`)

func (s SQL) statement(format string) (string, error) {
	if s.DB == nil {
		return "", errors.New("the SQL helper needs a database")
	}
	table := cmp.Or(s.Table, "processed_messages")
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

// Forget deletes the ids that are older than the window. Ids are kept until it is called.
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
	insert, badConfig := s.statement("INSERT INTO %s (id, processed_at) VALUES ($1, $2) ON CONFLICT DO NOTHING")
	return func(ctx context.Context, m *Message) error {
		if badConfig != nil {
			return Halt(badConfig)
		}
		tx, err := s.begin(ctx, insert, s.key(m.Record))
		if tx == nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // does nothing after a commit
		if err := apply(ctx, tx, m); err != nil {
			return err
		}
		return tx.Commit()
	}
}

// maxRefusals is how often a database that is up may refuse to store an id. A
// deadlock passes; a missing table does not.
const maxRefusals = 3

// begin gives a transaction that has stored the key, or nil if it was there already.
func (s SQL) begin(ctx context.Context, insert, key string) (*sql.Tx, error) {
	for began, refusals := time.Now(), 0; ; sleep(ctx, 2*retryPause) {
		tx, err := s.tryToBegin(ctx, insert, key)
		if err == nil || ctx.Err() != nil {
			return tx, err
		}
		if s.DB.PingContext(ctx) == nil {
			refusals++
		}
		if refusals == maxRefusals || time.Since(began) > contactTime {
			return nil, Halt(fmt.Errorf("storing a record's id in the database: %w", err))
		}
	}
}

func (s SQL) tryToBegin(ctx context.Context, insert, key string) (*sql.Tx, error) {
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	// Of two transactions with one id, the second waits here for the first to end.
	inserted, err := tx.ExecContext(ctx, insert, key, time.Now().UnixMilli())
	var rows int64
	if err == nil {
		rows, err = inserted.RowsAffected()
	}
	if err != nil || rows == 0 {
		_ = tx.Rollback() // there is nothing in it to undo
		return nil, err
	}
	return tx, nil
}

// key fits any id, of any bytes and length, into a column of text.
func (s SQL) key(r *kgo.Record) string {
	id := ""
	if s.ID != nil {
		id = s.ID(r)
	}
	if id == "" {
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "at %s %d %d %d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli())))
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte("id "+id)))
}

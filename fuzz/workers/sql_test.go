package workers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	_ "github.com/lib/pq"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

// startPostgres runs a database of the test's own, and returns it with its address.
func startPostgres(t *testing.T) (*sql.DB, string) {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // where Debian keeps it
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		t.Skip("this test needs PostgreSQL's server, whose initdb was not found")
	}
	programs := filepath.Dir(found[len(found)-1])
	folder, err := os.MkdirTemp("", "quipu-postgres-") // t.TempDir is closed to other users
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	var as []string
	if os.Geteuid() == 0 { // PostgreSQL does not run as root
		nobody, err := user.Lookup("nobody")
		must(t, err)
		must(t, os.Chown(folder, number(t, nobody.Uid), number(t, nobody.Gid)))
		as = []string{"setpriv", "--reuid", nobody.Uid, "--regid", nobody.Gid, "--clear-groups", "--pdeathsig", "KILL"}
	}
	run := func(program string, args ...string) *harness.Process {
		words := slices.Concat(as, []string{filepath.Join(programs, program), "-D", folder}, args)
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Dir = folder
		return harness.Spawn(t, program, cmd)
	}
	run("initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=test").OK()
	port := strconv.Itoa(harness.Ports(t, 1))
	server := run("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
	address := "host=127.0.0.1 user=test dbname=postgres sslmode=disable port=" + port
	db, err := sql.Open("postgres", address)
	must(t, err)
	t.Cleanup(func() {
		_ = db.Close()
		server.Signal(syscall.SIGINT) // SIGKILL would leave its shared memory behind
		server.Wait()
	})
	server.Await("PostgreSQL to serve", db.Ping)
	_, err = db.Exec("CREATE TABLE payments (id TEXT)") // with no key, so that it would take a repeat
	must(t, err)
	return db, address
}

func pay(ctx context.Context, tx *sql.Tx, m *worker.Message) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES ($1)", string(m.Key))
	return err
}

func payments(t *testing.T, db *sql.DB) []string {
	t.Helper()
	var all string
	must(t, db.QueryRow("SELECT COALESCE(string_agg(id, ' '), '') FROM payments").Scan(&all))
	return sorted(strings.Fields(all))
}

// paymentWorkerVariable makes the test's binary a paymentWorker. It has an argument on each line.
const paymentWorkerVariable = "TEST_PAYMENT_WORKER"

// paymentWorker is a worker that pays each key once. It dies at the worst moment, when it
// has changed the database for its nth record: before that commits, or after.
func paymentWorker(args []string) {
	database, brokers, topic, when := args[0], args[1], args[2], args[3]
	db, _ := sql.Open("postgres", database) // the driver is there
	var paid sync.Mutex
	left := 20
	die := func(now string) {
		paid.Lock()
		defer paid.Unlock()
		if when == now {
			if left--; left == 0 {
				os.Exit(3)
			}
		}
	}
	handler := worker.SQL{DB: db, ID: worker.KeyID}.Handler(func(ctx context.Context, tx *sql.Tx, m *worker.Message) error {
		defer die("before")
		return pay(ctx, tx, m)
	})
	config := worker.Config{Brokers: []string{brokers}, Group: topic, Topics: []string{topic}, SessionTimeout: time.Second, Attempts: 1000}
	panic(worker.Run(context.Background(), config, func(ctx context.Context, m *worker.Message) error {
		defer die("after")
		return handler(ctx, m)
	}))
}

func TestAnEffectInADatabaseHappensOnce(t *testing.T) {
	t.Parallel()
	db, address := startPostgres(t)
	helper := worker.SQL{DB: db, ID: worker.KeyID}
	message := func(key string) *worker.Message { return &worker.Message{Record: &kgo.Record{Key: []byte(key)}} }
	reset := func(t *testing.T) {
		must(t, helper.CreateTable(t.Context()))
		_, err := db.Exec("TRUNCATE payments, processed_messages")
		must(t, err)
	}

	t.Run("WithoutItsTableTheWorkerStopsAndBlamesNoRecord", func(t *testing.T) {
		s := newStage(t, harness.Start(t, 1, settings...), 0)
		s.CreateTopic(s.in, 1)
		s.feed(0, 1, 1)
		err := worker.Run(harness.Context(t), s.config(worker.AtLeastOnce), worker.SQL{DB: db, Table: "absent"}.Handler(pay))
		if err == nil || !strings.Contains(err.Error(), "absent") {
			t.Errorf("the worker ended with: %v", err)
		}
		same(t, "the dead letters", nil, values(s.committed(s.dlq)))
	})
	t.Run("ThroughCrashesAndAProducersRepeats", func(t *testing.T) {
		reset(t)
		s, rounds := newStage(t, harness.Start(t, 1, settings...), 0), harness.Size(2, 12)
		s.group = s.in
		s.CreateTopic(s.in, 3)
		s.feed(0, 50*rounds, 3)
		s.feed(0, 50*rounds, 2)
		start := func(when string) *harness.Process {
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), fmt.Sprint(paymentWorkerVariable, "=", address, "\n", s.Brokers(), "\n", s.in, "\n", when))
			return harness.Spawn(t, "the payment worker", cmd)
		}
		for round := range rounds {
			start([]string{"after", "before"}[round%2]).Fails(3)
		}
		start("never")
		s.awaitDrained()
		same(t, "the payments", sorted(numbers(50*rounds)), payments(t, db))
	})
	t.Run("WhenManyMeetOneIDAtOnce", func(t *testing.T) {
		reset(t)
		var rivals sync.WaitGroup
		for range 8 {
			rivals.Go(func() {
				if err := helper.Handler(pay)(t.Context(), message("a")); err != nil {
					t.Error(err)
				}
			})
		}
		rivals.Wait()
		same(t, "the payments", []string{"a"}, payments(t, db))
	})
	t.Run("InEachGroupAndTopicUnlessTheyShareAScope", func(t *testing.T) {
		reset(t)
		s := newStage(t, harness.Start(t, 1, settings...), 0)
		for _, s.in = range []string{"orders", "refunds"} {
			s.CreateTopic(s.in, 1)
			s.feed(7, 8, 1)
		}
		var counts []int
		for n, scope := range []string{"", "", "shared", "shared"} {
			s.group = fmt.Sprint("group", n)
			config := s.config(worker.AtLeastOnce)
			config.Topics = []string{"orders", "refunds"}
			stop := s.work(config, worker.SQL{DB: db, ID: worker.KeyID, Scope: scope}.Handler(pay))
			for _, s.in = range config.Topics {
				s.awaitDrained()
			}
			stop()
			counts = append(counts, len(payments(t, db)))
		}
		same(t, "the payments after each group", []int{2, 4, 5, 5}, counts)
	})
	t.Run("AlsoIfAnEarlierVersionStoredItsID", func(t *testing.T) {
		reset(t)
		_, err := db.Exec("INSERT INTO processed_messages VALUES (encode(sha256('id 0'), 'hex'), 0), (encode(sha256('id 1'), 'hex'), 0)")
		must(t, err)
		s, log := newStage(t, harness.Start(t, 1, settings...), 0), new(strings.Builder)
		s.CreateTopic(s.in, 3)
		s.feed(0, 3, 3)
		config := s.config(worker.AtLeastOnce)
		config.Logger = slog.New(slog.NewTextHandler(log, nil))
		stop := s.work(config, helper.Handler(pay))
		s.awaitDrained()
		stop()
		same(t, "the remarks", 1, strings.Count(log.String(), "an earlier version"))
		same(t, "the payments", []string{"2"}, payments(t, db))
		must(t, errors.Join(helper.Forget(t.Context(), time.Hour), helper.Handler(pay)(t.Context(), message("0"))))
		same(t, "the payments once it is forgotten", []string{"0", "2"}, payments(t, db))
	})
	t.Run("WithFewConnectionsForManyPartitions", func(t *testing.T) {
		const partitions = 60
		_, err := db.Exec("CREATE ROLE narrow LOGIN CONNECTION LIMIT 2 IN ROLE test")
		must(t, err)
		cluster := harness.Start(t, 1, settings...)
		for user, most := range map[string]int32{"test": 8, "narrow": 2} {
			reset(t)
			pool, err := sql.Open("postgres", strings.Replace(address, "user=test", "user="+user, 1))
			must(t, err)
			s := newStage(t, cluster, 0)
			s.CreateTopic(s.in, partitions)
			s.feed(0, partitions, partitions)
			config := s.config(worker.AtLeastOnce)
			config.Attempts, config.Timeout = 1, 2*time.Second // which the last in the narrow queue waits longer than
			var open atomic.Int32
			stop := s.work(config, worker.SQL{DB: pool}.Handler(func(ctx context.Context, tx *sql.Tx, m *worker.Message) error {
				if now := open.Add(1); now > most {
					t.Errorf("%d transactions are open", now)
				}
				defer open.Add(-1)
				time.Sleep(80 * time.Millisecond)
				return pay(ctx, tx, m)
			}))
			s.awaitDrained()
			stop()
			must(t, pool.Close())
			same(t, "the payments", sorted(numbers(partitions)), payments(t, db))
		}
	})
	t.Run("NotForAFailedAttemptAndAgainOnceForgotten", func(t *testing.T) {
		reset(t)
		declined := errors.New("declined")
		err := helper.Handler(func(ctx context.Context, tx *sql.Tx, m *worker.Message) error {
			return errors.Join(pay(ctx, tx, m), declined)
		})(t.Context(), message("a"))
		if !errors.Is(err, declined) || len(payments(t, db)) > 0 {
			t.Fatalf("a failed attempt gave %v, and left %v", err, payments(t, db))
		}
		for _, window := range []time.Duration{time.Hour, -time.Hour, time.Hour} {
			must(t, helper.Handler(pay)(t.Context(), message("a")))
			must(t, helper.Forget(t.Context(), window))
		}
		same(t, "the payments", []string{"a", "a"}, payments(t, db))
	})
}

func TestASecondEffectIsNeverTakenForARepeatOfTheFirst(t *testing.T) {
	t.Parallel()
	db, _ := startPostgres(t)
	helper := worker.SQL{DB: db, ID: worker.KeyID}
	must(t, helper.CreateTable(t.Context()))
	s := newStage(t, harness.Start(t, 1, settings...), 0)
	s.CreateTopic(s.in, 1)
	s.feed(0, 2, 1)
	both := func(first, second worker.Handler) worker.Handler {
		return func(ctx context.Context, m *worker.Message) error {
			return errors.Join(first(ctx, m), first(ctx, m), second(ctx, m))
		}
	}
	for range 2 { // a restart finds the first id stored, and must stop all the same
		err := worker.Run(harness.Context(t), s.config(worker.AtLeastOnce), both(helper.Handler(pay), helper.Handler(pay)))
		if err == nil || !strings.Contains(err.Error(), "its own Table") {
			t.Errorf("the worker ended with: %v", err)
		}
	}
	other := worker.SQL{DB: db, ID: worker.KeyID, Table: "second_effects"}
	must(t, other.CreateTable(t.Context()))
	s.work(s.config(worker.AtLeastOnce), both(helper.Handler(pay), other.Handler(pay)))
	s.awaitDrained()
	same(t, "the payments", []string{"0", "0", "1", "1"}, payments(t, db))
}

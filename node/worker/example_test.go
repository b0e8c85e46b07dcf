package worker_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/worker"
)

// By default a record is processed, and then committed. One that fails is tried
// again, and one that cannot succeed becomes a dead letter.
func Example_atLeastOnce() {
	broker := startBroker()
	defer broker.stop()
	broker.write("orders", "tea", "flaky", "garbled", "cake")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	config := worker.Config{Brokers: broker.addresses, Group: "billing", Topics: []string{"orders"}, Backoff: 10 * time.Millisecond}
	err := worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error {
		switch order := string(m.Value); {
		case order == "flaky" && m.Attempt < 3:
			return errors.New("the bank does not answer")
		case order == "garbled":
			return worker.Permanent(errors.New("that is not an order"))
		case order == "cake":
			stop()
		}
		fmt.Printf("billed %s at attempt %d\n", m.Value, m.Attempt)
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	for _, letter := range broker.read("dlq.billing", 1) {
		fmt.Printf("dead letter %s: %s\n", letter.Value, worker.HeaderID(worker.HeaderMessage)(letter))
	}
	// Output:
	// billed tea at attempt 1
	// billed flaky at attempt 3
	// billed cake at attempt 1
	// dead letter garbled: that is not an order
}

// A record is committed, and then processed. It gets one attempt, and a crash may skip it.
func Example_atMostOnce() {
	broker := startBroker()
	defer broker.stop()
	broker.write("reminders", "ada", "unreachable", "grace")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	config := worker.Config{Brokers: broker.addresses, Group: "pager", Topics: []string{"reminders"}, Mode: worker.AtMostOnce}
	err := worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error {
		fmt.Printf("paging %s\n", m.Value)
		switch string(m.Value) {
		case "unreachable":
			return errors.New("no answer")
		case "grace":
			stop()
		}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	fmt.Printf("dead letter %s\n", broker.read("dlq.pager", 1)[0].Value)
	// Output:
	// paging ada
	// paging unreachable
	// paging grace
	// dead letter unreachable
}

// What the handler emits is committed with the offsets, in one transaction. A failed
// attempt's output is never seen.
func Example_exactlyOnce() {
	broker := startBroker()
	defer broker.stop()
	broker.write("words", "knot", "cord")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	config := worker.Config{Brokers: broker.addresses, Group: "upper", Topics: []string{"words"}, Mode: worker.ExactlyOnce, Backoff: 10 * time.Millisecond}
	err := worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error {
		m.Emit(&kgo.Record{Topic: "shouted", Value: bytes.ToUpper(m.Value)})
		if m.Attempt == 1 {
			return errors.New("this fails after it has emitted")
		}
		if string(m.Value) == "cord" {
			stop()
		}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	for _, output := range broker.read("shouted", 2) {
		fmt.Printf("%s\n", output.Value)
	}
	// Output:
	// KNOT
	// CORD
}

func ExampleDedupe() {
	broker := startBroker()
	defer broker.stop()
	broker.write("signups", "ada", "grace", "ada", "edsger")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	config := worker.Config{
		Brokers: broker.addresses, Group: "welcome", Topics: []string{"signups"},
		Dedupe: &worker.Dedupe{ID: func(r *kgo.Record) string { return string(r.Value) }, Window: time.Hour},
	}
	err := worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error {
		fmt.Printf("welcome, %s\n", m.Value)
		if string(m.Value) == "edsger" {
			stop()
		}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	// Output:
	// welcome, ada
	// welcome, grace
	// welcome, edsger
}

func ExampleSQL() {
	ctx := context.Background()
	db, err := sql.Open("postgres", "dbname=shop") // import a driver for it
	if err != nil {
		log.Fatal(err)
	}
	once := worker.SQL{DB: db, ID: worker.HeaderID("payment-id")}
	if err := once.CreateTable(ctx); err != nil {
		log.Fatal(err)
	}
	config := worker.Config{Brokers: []string{"127.0.0.1:9092"}, Group: "accounts", Topics: []string{"payments"}}
	log.Fatal(worker.Run(ctx, config, once.Handler(func(ctx context.Context, tx *sql.Tx, m *worker.Message) error {
		_, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + $1 WHERE name = $2", string(m.Value), string(m.Key))
		return err
	})))
}

// Command goclient drives Quipu through one of three Go libraries. It is a module
// of its own so that Quipu does not depend on them.
//
//	goclient LIBRARY produce BROKERS TOPIC
//	goclient LIBRARY consume BROKERS TOPIC GROUP PROTOCOL
//
// Package quipu/fuzz/interop describes what each call reads and prints.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// Both are far below the libraries' defaults, to keep the tests short.
const (
	commitInterval    = 100 * time.Millisecond
	heartbeatInterval = 300 * time.Millisecond
)

// A library is the two things that every client must be able to do.
type library interface {
	// produce writes each line as a record's key and value.
	produce(ctx context.Context, lines []string) error
	// consume prints records as a member of the group until ctx ends, and leaves.
	consume(ctx context.Context, group, protocol string) error
}

// A target is where a library is pointed.
type target struct {
	brokers []string
	topic   string
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) < 4 {
		return fmt.Errorf("too few arguments: %q", args)
	}
	at := target{strings.Split(args[2], ","), args[3]}
	chosen := map[string]library{"franz-go": franzGo(at), "sarama": saramaClient(at), "kafka-go": kafkaGo(at)}[args[0]]
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	switch {
	case chosen != nil && args[1] == "produce":
		var lines []string
		input := bufio.NewScanner(os.Stdin)
		for input.Scan() {
			lines = append(lines, input.Text())
		}
		if err := input.Err(); err != nil {
			return err
		}
		return chosen.produce(ctx, lines)
	case chosen != nil && args[1] == "consume" && len(args) == 6:
		return chosen.consume(ctx, args[4], args[5])
	default:
		return fmt.Errorf("unknown call: %q", args)
	}
}

func printRecord(partition int32, offset int64, key, value []byte) {
	fmt.Printf("%d %d %s %s\n", partition, offset, key, value)
}

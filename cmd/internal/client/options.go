package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/exit"
)

const (
	// defaultBroker is where `quipu serve` listens when it is given no flags.
	defaultBroker = "127.0.0.1:9092"

	// defaultTimeout outlasts an election, and the restart of a small node.
	defaultTimeout = 30 * time.Second

	// contactTimeout bounds the wait for a first answer from an address that
	// does not refuse: a host that is down, or a node that is still starting.
	contactTimeout = 10 * time.Second

	// refusalGrace is how long an address may keep refusing. It lets a script
	// start a broker and use it on the next line.
	refusalGrace = time.Second

	// retryPause is short because a partition finds its next leader quickly.
	retryPause = 50 * time.Millisecond

	// MaxMessageBytes bounds a request or a reply, and so the largest record. It
	// is the most that franz-go allows, and ten times Kafka's default.
	MaxMessageBytes = 1 << 30
)

// Options are the flags that every client command takes.
type Options struct {
	Brokers []string
	Timeout time.Duration
	JSON    bool
}

// Register adds --brokers, --timeout and --json to cmd and its subcommands.
func (o *Options) Register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVarP(&o.Brokers, "brokers", "b", []string{defaultBroker}, "any of the cluster's nodes, as `HOST:PORT`,...")
	flags.DurationVar(&o.Timeout, "timeout", defaultTimeout, "how long to wait for the cluster before giving up")
	flags.BoolVar(&o.JSON, "json", false, "print JSON")
}

// Connect returns a client of the cluster, once one of the brokers has answered.
// The caller closes it.
func (o *Options) Connect(ctx context.Context, extra ...kgo.Opt) (*kgo.Client, error) {
	seeds, err := o.seeds()
	if err != nil {
		return nil, exit.Usage(err)
	}
	if err := contact(ctx, seeds, min(o.Timeout, contactTimeout)); err != nil {
		return nil, err
	}
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.ClientID("quipu"),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(2 * retryPause),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * retryPause }),
		kgo.RetryTimeout(o.Timeout),
		kgo.BrokerMaxReadBytes(MaxMessageBytes),
		kgo.BrokerMaxWriteBytes(MaxMessageBytes),
	}, extra...)...)
}

// Run connects, and calls work with a context that ends at the timeout.
func (o *Options) Run(cmd *cobra.Command, work func(context.Context, *kgo.Client) error) error {
	client, err := o.Connect(cmd.Context())
	if err != nil {
		return err
	}
	defer client.Close()
	return o.Within(cmd.Context(), func(ctx context.Context) error { return work(ctx, client) })
}

// Admin is [Options.Run] for work that needs only administrative requests.
func (o *Options) Admin(cmd *cobra.Command, work func(context.Context, *kadm.Client) error) error {
	return o.Run(cmd, func(ctx context.Context, client *kgo.Client) error {
		return work(ctx, o.Administer(client))
	})
}

// Administer wraps a client for administrative requests. Brokers are told to
// give up a little before the command does, since they can say why.
func (o *Options) Administer(client *kgo.Client) *kadm.Client {
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(min(o.Timeout*4/5, time.Hour).Milliseconds()))
	return admin
}

// Within calls work with a context that ends at the timeout, and says so if it did.
func (o *Options) Within(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	err := work(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("gave up after %v (see --timeout): %w", o.Timeout, err)
	}
	return err
}

// seeds checks the flags, and returns the addresses without stray spaces.
func (o *Options) seeds() ([]string, error) {
	if o.Timeout < time.Second {
		return nil, fmt.Errorf("--timeout is %v: it must be at least 1s", o.Timeout)
	}
	var seeds []string
	for _, address := range o.Brokers {
		if address = strings.TrimSpace(address); address == "" {
			continue
		}
		host, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = net.LookupPort("tcp", port)
		}
		if err != nil || host == "" || port == "" {
			return nil, fmt.Errorf("--brokers: %q is not HOST:PORT, such as %s", address, defaultBroker)
		}
		seeds = append(seeds, address)
	}
	if len(seeds) == 0 {
		return nil, fmt.Errorf("--brokers is empty: give HOST:PORT, such as %s", defaultBroker)
	}
	return seeds, nil
}

// contact asks all the seeds at once, and returns when the first has answered.
func contact(ctx context.Context, seeds []string, patience time.Duration) error {
	probe, err := kgo.NewClient(kgo.SeedBrokers(seeds...), kgo.ClientID("quipu"), kgo.DisableClientMetrics())
	if err != nil {
		return exit.Usage(fmt.Errorf("--brokers: %w", err))
	}
	defer probe.Close()
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	answers := make(chan error, len(seeds))
	for _, broker := range probe.SeedBrokers() {
		go func() { answers <- greet(limited, broker) }()
	}
	for range seeds {
		if err = <-answers; err == nil {
			return nil
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var dial *net.OpError
	if limited.Err() != nil {
		err = fmt.Errorf("silence for %v", patience)
	} else if errors.As(err, &dial) {
		err = dial.Err
	}
	return fmt.Errorf("no broker answers at %s (%w): start one with `quipu serve`, or name another with --brokers",
		strings.Join(seeds, ", "), err)
}

// greet returns nil once the broker has answered a request.
func greet(ctx context.Context, broker *kgo.Broker) error {
	for start := time.Now(); ; time.Sleep(retryPause) {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{} // none; nil would mean all
		_, err := broker.Request(ctx, request)
		if err == nil || ctx.Err() != nil || time.Since(start) > refusalGrace {
			return err
		}
	}
}

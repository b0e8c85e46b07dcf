package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
)

const (
	// defaultBroker is where `quipu serve` listens when it is given no flags.
	defaultBroker = "127.0.0.1:9092"

	// brokersVariable stands in for --brokers.
	brokersVariable = "QUIPU_BROKERS"

	// defaultTimeout outlasts an election, and the restart of a small node.
	defaultTimeout = 30 * time.Second

	// retryPause is short because a partition finds its next leader quickly.
	retryPause = 50 * time.Millisecond

	// maxReplyBytes bounds a reply, and so the largest record. It is the most that franz-go allows.
	maxReplyBytes = 1 << 30

	// MaxRequestBytes is the largest request that a node takes, and Kafka's default. A
	// broker hangs up on a larger one, which the client would then send again for ever.
	MaxRequestBytes = 100 << 20
)

// Options are the flags that every client command takes.
type Options struct {
	Brokers []string
	Timeout time.Duration
	JSON    bool

	Security Security

	brokersFlag *pflag.Flag
}

// Register adds --brokers, --timeout, --json and the flags of [Security] to cmd and its subcommands.
func (o *Options) Register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVarP(&o.Brokers, "brokers", "b", []string{defaultBroker}, "any of the cluster's nodes, as `HOST:PORT`,...; if it is left out, "+brokersVariable+" gives them")
	o.brokersFlag = flags.Lookup("brokers")
	duration.Var(flags, &o.Timeout, "timeout", defaultTimeout, "how long to wait for the cluster before giving up")
	flags.BoolVar(&o.JSON, "json", false, "print JSON")
	flags.AddFlagSet(o.Security.Flags())
}

// Connect returns a client of the cluster, once one of the brokers has answered.
// The caller closes it.
func (o *Options) Connect(ctx context.Context, extra ...kgo.Opt) (*kgo.Client, error) {
	seeds, err := o.seeds()
	if err != nil {
		return nil, exit.Usage(err)
	}
	if seeds, err = o.probeSeeds(ctx, seeds); err != nil {
		return nil, err
	}
	secured, err := o.Security.Opts()
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(slices.Concat(secured, []kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.ClientID("quipu"),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(2 * retryPause),
		kgo.MetadataMaxAge(5 * time.Second), // until it hears that a coordinator is gone, a client goes on dialling it
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * retryPause }),
		kgo.RetryTimeout(o.Timeout),
		kgo.BrokerMaxReadBytes(maxReplyBytes),
		kgo.BrokerMaxWriteBytes(MaxRequestBytes),
	}, extra)...)
}

// Run connects, and calls work with a context that ends at the timeout.
func (o *Options) Run(cmd *cobra.Command, work func(context.Context, *kgo.Client) error) error {
	client, err := o.Connect(cmd.Context())
	if err != nil {
		return err
	}
	defer client.Close()
	return o.WithinTimeout(cmd.Context(), func(ctx context.Context) error { return work(ctx, client) })
}

// Admin is [Options.Run] for work that needs only administrative requests.
func (o *Options) Admin(cmd *cobra.Command, work func(context.Context, *kadm.Client) error) error {
	return o.Run(cmd, func(ctx context.Context, client *kgo.Client) error {
		return work(ctx, o.Administer(client))
	})
}

// Administer wraps a client for administrative requests.
func (o *Options) Administer(client *kgo.Client) *kadm.Client {
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(o.BrokerTimeoutMillis())
	return admin
}

// BrokerTimeoutMillis has a broker give up a little before the command does, since it can say why.
func (o *Options) BrokerTimeoutMillis() int32 {
	return int32(min(o.Timeout*4/5, time.Hour).Milliseconds())
}

// WithinTimeout calls work with a context that ends at the timeout, and says so if it did.
func (o *Options) WithinTimeout(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	err := work(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("gave up after %v (see --timeout): %w", o.Timeout, err)
	}
	return err
}

func (o *Options) brokersFromVariable() bool {
	return os.Getenv(brokersVariable) != "" && !o.brokersFlag.Changed
}

// seeds checks the flags, and returns the addresses without stray spaces.
func (o *Options) seeds() ([]string, error) {
	if o.Timeout < time.Second {
		return nil, fmt.Errorf("--timeout is %v: it must be at least 1s", o.Timeout)
	}
	source, addresses := "--brokers", o.Brokers
	if o.brokersFromVariable() {
		source, addresses = brokersVariable, strings.Split(os.Getenv(brokersVariable), ",")
	}
	var seeds []string
	for _, address := range addresses {
		if address = strings.TrimSpace(address); address == "" {
			continue
		}
		host, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = net.LookupPort("tcp", port)
		}
		if err != nil || host == "" || port == "" {
			return nil, fmt.Errorf("%s: %q is not HOST:PORT, such as %s", source, address, defaultBroker)
		}
		seeds = append(seeds, address)
	}
	if len(seeds) == 0 {
		return nil, fmt.Errorf("%s is empty: give HOST:PORT, such as %s", source, defaultBroker)
	}
	return seeds, nil
}

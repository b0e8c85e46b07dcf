package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/exit"
)

const (
	// contactTimeout bounds the wait for a first answer from an address that
	// does not refuse: a host that is down, or a node that is still starting.
	contactTimeout = 10 * time.Second

	// connectionRefusedGrace is how long an address may keep refusing. It lets a script
	// start a broker and use it on the next line.
	connectionRefusedGrace = time.Second

	// stragglerGrace is how long the others have, once one broker has answered.
	stragglerGrace = 200 * time.Millisecond
)

// probeSeeds returns once some seed broker has answered. It gives the seeds without those that hang,
// since each request that went to one would wait out its timeout.
func (o *Options) probeSeeds(ctx context.Context, seeds []string) ([]string, error) {
	secured, err := o.Security.Opts()
	if err != nil {
		return nil, err
	}
	timeout := min(o.Timeout, contactTimeout)
	probe, err := kgo.NewClient(slices.Concat(secured, []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID("quipu"), kgo.DisableClientMetrics()})...)
	if err != nil {
		return nil, exit.Usage(fmt.Errorf("--brokers: %w", err))
	}
	defer probe.Close()
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	for start := time.Now(); ; time.Sleep(retryPause) {
		responsive, err := probeAll(limited, probe.SeedBrokers(), seeds)
		late := time.Since(start) > min(connectionRefusedGrace, timeout/2)
		var dial *net.OpError
		switch {
		case err == nil:
			return responsive, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case isAuthFailure(err), isConnectionClosed(err) && late:
			return nil, fmt.Errorf("connecting to %s: %w", strings.Join(seeds, ", "), o.Security.explain(err))
		case errors.As(err, &dial) && !dial.Timeout():
			err = dial.Err
		case limited.Err() != nil:
			err = fmt.Errorf("silence for %v", timeout)
		}
		if late {
			where, advice := strings.Join(seeds, ", "), "start one with `quipu serve`"
			if limited.Err() != nil {
				advice = "a node is silent until it has joined its cluster, so see what its log waits for"
			}
			if o.brokersFromVariable() {
				where += ", which " + brokersVariable + " gives"
			}
			return nil, fmt.Errorf("no broker answers at %s (%w): %s, or name another with --brokers", where, err, advice)
		}
	}
}

// probeAll asks all the brokers at once. It returns the addresses of those that
// answered or refused in time, or an error if none answered.
func probeAll(ctx context.Context, brokers []*kgo.Broker, addresses []string) (responsive []string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type reply struct {
		address string
		err     error
	}
	replies := make(chan reply, len(brokers))
	for i, broker := range brokers {
		go func() {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{} // none; nil would mean all
			_, err := broker.Request(ctx, request)
			replies <- reply{addresses[i], err}
		}()
	}
	var stragglers <-chan time.Time
	for range brokers {
		select {
		case reply := <-replies:
			responsive = append(responsive, reply.address)
			if stragglers == nil {
				if reply.err == nil || !isAuthFailure(err) { // an authentication failure explains more than a node that is down
					err = reply.err
				}
				if err == nil {
					stragglers = time.After(stragglerGrace)
				}
			}
		case <-stragglers:
			return responsive, nil
		}
	}
	return responsive, err
}

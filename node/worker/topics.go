package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	maxTopicName = 249
	// deadLetterBytes is a new dead-letter topic's max.message.bytes. A record that
	// fitted its own topic compressed must fit here plain, with its new headers.
	deadLetterBytes = 96 << 20
	// defaultMessageBytes is a broker's max.message.bytes unless it is set.
	defaultMessageBytes = 1<<20 + 12
	// batchOverhead is at least what a batch of one record adds to its key and value.
	batchOverhead = 128
)

var illegalInTopic = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

func checkTopicName(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > maxTopicName || illegalInTopic.MatchString(name) {
		return fmt.Errorf("%q cannot be a topic's name: use up to %d letters, digits, dots, underscores and hyphens", name, maxTopicName)
	}
	return nil
}

// topicFor names one of a group's own topics. A group's name may hold anything,
// so one that has to be changed gets a checksum, which keeps it apart from others.
func topicFor(prefix, group string) string {
	name := prefix + "." + group
	if checkTopicName(name) == nil {
		return name
	}
	name = illegalInTopic.ReplaceAllString(name, "-")
	return fmt.Sprintf("%s-%08x", name[:min(len(name), maxTopicName-9)], crc32.ChecksumIEEE([]byte(group)))
}

// topics makes the topics that a worker writes to, and knows what each will take.
type topics struct {
	config *Config
	admin  *kadm.Client

	mutex sync.Mutex
	known map[string]topicRules
}

type topicRules struct {
	maxBytes  int
	compacted bool
	// keepsMs is how long records stay, or negative if for ever.
	keepsMs int64
}

// ensure makes a topic if it is missing, and gives its rules. It keeps trying
// while the cluster is in trouble.
func (t *topics) ensure(ctx context.Context, name string) (topicRules, error) {
	rules, known := t.cached(name)
	if known {
		return rules, nil
	}
	if err := checkTopicName(name); err != nil {
		return rules, err
	}
	began, warned := time.Now(), false
	err := persist(ctx, func() (err error) {
		if rules, err = t.describe(ctx, name); errors.Is(err, kerr.UnknownTopicOrPartition) {
			err = cmp.Or(t.create(ctx, name), err)
		}
		if err != nil && !warned && time.Since(began) > metadataAge {
			warned = true
			t.config.Logger.Warn("cannot prepare a topic; still trying", "topic", name, "error", err)
		}
		return err
	})
	if err != nil {
		return rules, fmt.Errorf("preparing topic %q: %w", name, err)
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.known[name] = rules
	return rules, nil
}

func (t *topics) cached(name string) (topicRules, bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	rules, known := t.known[name]
	return rules, known
}

// forget has every topic looked up again, since one may have been deleted or changed.
func (t *topics) forget() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	clear(t.known)
}

// batchLimit tells the client how large a topic's batches may grow.
func (t *topics) batchLimit(name string) int32 {
	const least = 512 // that the client takes
	rules, _ := t.cached(name)
	return int32(min(max(rules.maxBytes, least), deadLetterBytes))
}

func (t *topics) describe(ctx context.Context, name string) (rules topicRules, err error) {
	answers, err := t.admin.DescribeTopicConfigs(ctx, name)
	answer, missing := answers.On(name, nil)
	if errors.Is(cmp.Or(err, answer.Err), kerr.TopicAuthorizationFailed) {
		return t.suppose(ctx, name)
	}
	settings := map[string]string{}
	for _, setting := range answer.Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	rules = topicRules{compacted: strings.Contains(settings["cleanup.policy"], "compact"), maxBytes: deadLetterBytes, keepsMs: -1}
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil {
		rules.maxBytes = limit
	}
	if ms, err := strconv.ParseInt(settings["retention.ms"], 10, 64); err == nil && strings.Contains(settings["cleanup.policy"], "delete") {
		rules.keepsMs = ms
	}
	return rules, cmp.Or(err, missing, answer.Err)
}

// suppose gives a topic's likely rules, to a worker that may write to it but not read its settings.
func (t *topics) suppose(ctx context.Context, name string) (topicRules, error) {
	rules := topicRules{maxBytes: defaultMessageBytes, keepsMs: -1}
	if name == t.config.DeadLetterTopic {
		rules.maxBytes = deadLetterBytes
	}
	details, err := t.admin.ListTopics(ctx, name)
	return rules, cmp.Or(err, details[name].Err)
}

func (t *topics) create(ctx context.Context, name string) error {
	const byDefault = -1
	partitions, settings := int32(byDefault), map[string]*string{}
	switch dedupe := t.config.Dedupe; {
	case name == t.config.DeadLetterTopic:
		partitions, settings["cleanup.policy"], settings["max.message.bytes"] = 1, new("delete"), new(strconv.Itoa(deadLetterBytes))
	case dedupe != nil && name == dedupe.Topic:
		window := strconv.FormatInt(max(dedupe.Window, leastDedupeRetention).Milliseconds(), 10)
		partitions, settings["cleanup.policy"], settings["retention.ms"], settings["segment.ms"] = 1, new("compact,delete"), &window, &window
	}
	_, err := t.admin.CreateTopic(ctx, partitions, byDefault, settings, name)
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case errors.Is(err, kerr.InvalidReplicationFactor): // Kafka's answer while a broker is down
		return kerr.NotEnoughReplicas
	}
	return err
}

// check refuses an output that its topic would, while that can still be its
// input's failure. Later it could only stop the worker.
func (t *topics) check(ctx context.Context, r *kgo.Record) error {
	rules, err := t.ensure(ctx, r.Topic)
	switch size, limit := sizeOf(r), min(rules.maxBytes, deadLetterBytes); {
	case err != nil:
		return troubleError{fmt.Errorf("the handler emitted a record: %w", err)}
	case size > limit:
		err = fmt.Errorf("the output takes about %d bytes, and topic %q takes %d (max.message.bytes)", size, r.Topic, limit)
	case rules.compacted && r.Key == nil:
		err = fmt.Errorf("the output has no key, and topic %q is compacted", r.Topic)
	}
	if err != nil && t.changed(ctx, r.Topic) {
		return troubleError{settingsChanged(r.Topic)}
	}
	return Permanent(err)
}

// changed reports whether a topic's rules are no longer those that are cached.
func (t *topics) changed(ctx context.Context, name string) bool {
	cached, _ := t.cached(name)
	rules, err := t.describe(ctx, name)
	return err == nil && rules != cached
}

// settingsChanged asks for a new session, since a client keeps a topic's first limit for good.
func settingsChanged(topic string) error {
	return restartError{fmt.Errorf("the settings of topic %q have changed", topic)}
}

func sizeOf(r *kgo.Record) int {
	const headerOverhead = 8
	size := batchOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/net/deadletter"
)

const (
	// defaultMessageBytes is a broker's max.message.bytes unless it is set.
	defaultMessageBytes = 1<<20 + 12
	// batchOverhead is at least what a batch of one record adds to its key and value.
	batchOverhead = 128
)

func checkTopicName(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > deadletter.MaxTopicName || deadletter.IllegalInTopic.MatchString(name) {
		return fmt.Errorf("%q cannot be a topic's name: use up to %d letters, digits, dots, underscores and hyphens", name, deadletter.MaxTopicName)
	}
	return nil
}

// topics creates the topics that a worker writes to, and caches their configuration.
type topics struct {
	config   *Config
	admin    *kadm.Client
	warnOnce func(string, ...any)
	// These are nil unless the caller's ClientOptions have them.
	ownLimit    func(topic string) int32
	partitioner kgo.Partitioner

	mutex sync.Mutex
	known map[string]topicConfig
}

type topicConfig struct {
	// name is the topic's real name, which may be the fallback of the name that it was asked for by.
	name       string
	partitions int
	maxBytes   int
	compacted  bool
	// retentionMs is how long records stay, or negative if for ever.
	retentionMs int64
	// logAppendTime says that the topic replaces a record's timestamp with the time of its writing.
	logAppendTime bool
}

// ensure creates a topic if it is missing, and gives its configuration. It retries while the cluster is
// unavailable.
func (t *topics) ensure(ctx context.Context, name string) (topicConfig, error) {
	config, known := t.cached(name)
	if known {
		return config, nil
	}
	if err := checkTopicName(name); err != nil {
		return config, err
	}
	began, warned := time.Now(), false
	err := retry(ctx, func() (err error) {
		if config, err = t.find(ctx, name); errors.Is(err, kerr.UnknownTopicOrPartition) {
			err = cmp.Or(t.create(ctx, name), err)
		}
		if err != nil && !warned && time.Since(began) > metadataAge {
			warned = true
			t.config.Logger.Warn("cannot prepare a topic; still trying", "topic", name, "error", err)
		}
		return err
	})
	if err != nil {
		return config, fmt.Errorf("preparing topic %q: %w", name, err)
	}
	if config.name != name {
		t.warnOnce(fmt.Sprintf("using topic %s, since the name %s collides with another topic's: '.' and '_' count as the same", config.name, name))
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.known[name], t.known[config.name] = config, config
	return config, nil
}

// fallbackName gives the other name of a topic that is named after the group or the scope, or else "".
func (t *topics) fallbackName(name string) string {
	kind, owner := "dlq", t.config.Group
	if dedupe := t.config.Dedupe; dedupe != nil && name == dedupe.Topic {
		kind, owner = "dedupe", cmp.Or(dedupe.Scope, owner)
	}
	if name != deadletter.Name(kind, owner) {
		return ""
	}
	return deadletter.FallbackName(kind, owner)
}

// find describes a topic under whichever of its names it has.
func (t *topics) find(ctx context.Context, name string) (topicConfig, error) {
	config, err := t.describe(ctx, name)
	if spare := t.fallbackName(name); spare != "" && errors.Is(err, kerr.UnknownTopicOrPartition) {
		if exists, unknown := t.exists(ctx, spare); unknown != nil {
			return config, unknown
		} else if exists {
			return t.describe(ctx, spare)
		}
	}
	return config, err
}

// exists reports whether a topic exists. One that the worker may not describe counts as missing.
func (t *topics) exists(ctx context.Context, name string) (bool, error) {
	details, err := t.admin.ListTopics(ctx, name)
	if err = cmp.Or(err, details[name].Err); errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return false, nil
	}
	return err == nil, err
}

// actualName is the name under which a topic is written, as far as that is known yet.
func (t *topics) actualName(name string) string {
	config, _ := t.cached(name)
	return cmp.Or(config.name, name)
}

// disableDeadLetterRetention stops retention in a dead-letter topic that someone else has made.
func (t *topics) disableDeadLetterRetention(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, metadataAge)
	defer cancel()
	config, err := t.find(ctx, t.config.DeadLetterTopic)
	if err != nil {
		return // the first letter creates the topic, or reports the error
	}
	if changed, err := deadletter.DisableRetention(ctx, t.admin, config.name); err != nil {
		t.warnOnce(err.Error())
	} else if changed {
		t.config.Logger.Info("dead letters now stay until they are replayed or discarded", "topic", config.name)
	}
}

func (t *topics) cached(name string) (topicConfig, bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	config, known := t.known[name]
	return config, known
}

// clearCache has every topic looked up again, since one may have been deleted or changed.
func (t *topics) clearCache() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	clear(t.known)
}

// batchLimit tells the client how large a topic's batches may grow.
func (t *topics) batchLimit(name string) int32 {
	const least = 512 // that the client takes
	config, _ := t.cached(name)
	return int32(max(t.limit(config), least))
}

// limit is the size of the largest batch. The caller's own limit is for outputs: a dead letter has to be written.
func (t *topics) limit(config topicConfig) int {
	if t.ownLimit != nil && !t.holdsLetters(config.name) {
		config.maxBytes = min(config.maxBytes, int(t.ownLimit(config.name)))
	}
	return min(config.maxBytes, deadletter.MaxBytes)
}

func (t *topics) holdsLetters(name string) bool {
	return name == t.config.DeadLetterTopic || name == t.fallbackName(t.config.DeadLetterTopic)
}

func (t *topics) describe(ctx context.Context, name string) (topicConfig, error) {
	details, err := t.admin.ListTopics(ctx, name)
	if err = cmp.Or(err, details[name].Err); err != nil {
		return topicConfig{}, err
	}
	// These hold for a worker that may write to the topic, but not read its settings.
	config := topicConfig{name: name, partitions: len(details[name].Partitions), maxBytes: defaultMessageBytes, retentionMs: -1}
	if t.holdsLetters(name) {
		config.maxBytes = deadletter.MaxBytes
	}
	answers, err := t.admin.DescribeTopicConfigs(ctx, name)
	answer, missing := answers.On(name, nil)
	if errors.Is(cmp.Or(err, answer.Err), kerr.TopicAuthorizationFailed) {
		return config, nil
	}
	settings := map[string]string{}
	for _, setting := range answer.Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	config.compacted = strings.Contains(settings["cleanup.policy"], "compact")
	config.logAppendTime = settings["message.timestamp.type"] == "LogAppendTime"
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil {
		config.maxBytes = limit
	}
	if ms, err := strconv.ParseInt(settings["retention.ms"], 10, 64); err == nil && strings.Contains(settings["cleanup.policy"], "delete") {
		config.retentionMs = ms
	}
	return config, cmp.Or(err, missing, answer.Err)
}

func (t *topics) create(ctx context.Context, name string) error {
	const byDefault = -1
	partitions, settings := int32(byDefault), map[string]*string{}
	switch dedupe := t.config.Dedupe; {
	case name == t.config.DeadLetterTopic:
		partitions, settings = 1, deadletter.Settings(deadletter.MaxBytes)
	case dedupe != nil && name == dedupe.Topic:
		window := strconv.FormatInt(max(dedupe.Window, minDedupeRetention).Milliseconds(), 10)
		partitions, settings["cleanup.policy"], settings["retention.ms"], settings["segment.ms"] = 1, new("compact,delete"), &window, &window
	}
	answer, err := t.admin.CreateTopic(ctx, partitions, byDefault, settings, name)
	if spare := t.fallbackName(name); spare != "" && errors.Is(err, kerr.InvalidTopicException) { // the name is legal, so it collides
		if answer, err = t.admin.CreateTopic(ctx, partitions, byDefault, settings, spare); isPermanent(err) && !errors.Is(err, kerr.TopicAlreadyExists) {
			err = fmt.Errorf("its name collides with another topic's, and so it is to be %q: %w", spare, err)
		}
	}
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case errors.Is(err, kerr.InvalidReplicationFactor): // Kafka's answer while a broker is down
		return kerr.NotEnoughReplicas
	case err != nil && answer.ErrMessage != "":
		return fmt.Errorf("%s: %w", answer.ErrMessage, err)
	}
	return err
}

// checkOutput refuses an output that its topic would refuse. Found now, that fails only the input
// record. Found at the write, it would stop the worker.
func (t *topics) checkOutput(ctx context.Context, r *kgo.Record) error {
	config, err := t.ensure(ctx, r.Topic)
	if err == nil && config.isPastRetention(r) {
		t.warnOnce("the handler emits records to " + r.Topic + " with timestamps older than its retention.ms, so they may be deleted at once: " +
			"raise retention.ms, or leave Record.Timestamp zero")
	}
	switch size, limit := sizeOf(r), t.limit(config); {
	case err != nil:
		return workerError{fmt.Errorf("the handler emitted a record: %w", err)}
	case size > limit && limit < min(config.maxBytes, deadletter.MaxBytes):
		err = fmt.Errorf("the output takes about %d bytes, and kgo.ProducerBatchMaxBytes allows %d", size, limit)
	case size > limit:
		err = fmt.Errorf("the output takes about %d bytes, and topic %q takes %d (max.message.bytes)", size, r.Topic, limit)
	case config.compacted && r.Key == nil:
		err = fmt.Errorf("the output has no key, and topic %q is compacted", r.Topic)
	case r.Partition != 0 && t.partitioner == nil:
		t.warnOnce("an emitted record names a partition, which counts only with kgo.RecordPartitioner(kgo.ManualPartitioner()) in ClientOptions")
	case (r.Partition < 0 || int(r.Partition) >= config.partitions) && t.partitioner.ForTopic(r.Topic).Partition(r, config.partitions) == int(r.Partition):
		err = fmt.Errorf("the output names partition %d, and topic %q has %d, numbered from 0", r.Partition, r.Topic, config.partitions)
	}
	if err != nil && t.configChanged(ctx, r.Topic) {
		return workerError{settingsChanged(r.Topic)}
	}
	return Permanent(err)
}

// isPastRetention reports whether a record is past the topic's retention before it is written.
func (config topicConfig) isPastRetention(r *kgo.Record) bool {
	return !r.Timestamp.IsZero() && !config.logAppendTime && config.retentionMs >= 0 && time.Since(r.Timestamp).Milliseconds() > config.retentionMs
}

// configChanged reports whether a topic's configuration differs from the cached one.
func (t *topics) configChanged(ctx context.Context, name string) bool {
	cached, _ := t.cached(name)
	config, err := t.describe(ctx, cached.name)
	return err == nil && config != cached
}

// settingsChanged asks for a new session, since franz-go keeps the first batch limit that it is given for a topic.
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

package learn

import (
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/storage/record"
	"quipu/sim/client"
)

// processor consumes, processes and produces in transactions. It is in no group, so
// only its transactional id stands between it and another that does the same work.
type processor struct {
	*scriptedClient
	input, output, id string
	transactor        *client.TxnProducer
	// position is nil unless a transaction is open, and is then how far that has read.
	position []client.CommittedOffset
	// first says that it is the scene's first processor of its input.
	first bool
}

func (pr *processor) group() string { return "(" + pr.input + ")" }

func parseProcessor(w *lineArgs) action {
	name, input, output := w.declare(aProcessor), w.name(aTopic), w.name(aTopic)
	options := client.TxnProducerOptions{ID: w.option("id", name), Timeout: w.time("timeout", time.Minute, time.Second, 15*time.Minute), RetryTimeout: actionTimeout, Version2: true}
	if len(options.ID) > maxNameLength {
		w.failf("an id can have at most %d bytes", maxNameLength)
	}
	return func(p *player) {
		pr := &processor{scriptedClient: p.newClient(name), input: input, output: output, id: options.ID, first: true}
		for _, role := range p.clients {
			if other, ok := role.(*processor); ok && other.input == input {
				pr.first = false
			}
		}
		pr.transactor = client.NewTxnProducer(pr.client, options)
		var err error
		if pr.runOnTask(func() { err = pr.transactor.Init() }); err != nil {
			p.fail("%s cannot take the transactional id %s: %w", name, options.ID, err)
		}
		p.addClient(name, pr)
		p.narrate("%s starts, and takes the transactional id %s.", name, options.ID)
		p.passTime(settleTime)
	}
}

func parseProcess(w *lineArgs) action {
	name, count := w.name(aProcessor), w.asNumber("a count", w.next("a count"), 1, maxRecords)
	return func(p *player) {
		pr := p.clientsByName[name].(*processor)
		var inputs []string
		var err error
		switch pr.runOnTask(func() { inputs, err = pr.process(count) }); {
		case errors.Is(err, kerr.UnstableOffsetCommit):
			p.setFact(waiting)
			p.narrate("%s asks where to start, and is told %s: another open transaction may yet move the offset.", name, errorName(err))
		case err != nil:
			pr.narrateError("process", err)
		case len(inputs) == 0:
			p.narrate("%s finds nothing to process.", name)
		default:
			p.narrate("%s reads %s. In a transaction it writes %s, and its new offset in %s.", name, formatRecords(inputs), strings.ToUpper(formatRecords(inputs)), pr.input)
		}
		p.passTime(settleTime)
	}
}

// process runs on the client's task.
func (pr *processor) process(count int) (inputs []string, err error) {
	position := pr.position
	if position == nil {
		if position, err = pr.fetchCommittedOffsets(pr.group(), pr.input, true); err != nil {
			return nil, err
		}
	}
	for i := range position {
		at := &position[i]
		at.Offset = max(at.Offset, 0)
		records, _, _ := pr.fetchToEnd(at.Partition, at.Offset, true)
		if records = records[:min(len(records), count-len(inputs))]; len(records) > 0 {
			inputs, at.Offset = append(inputs, textsOf(records)...), int64(records[len(records)-1].Offset)+1
		}
	}
	if len(inputs) == 0 {
		return nil, nil
	}
	pr.position = position
	var outputs []record.Record
	for _, text := range inputs {
		outputs = append(outputs, newRecord(strings.ToUpper(text), pr.client.Wall()))
	}
	output := client.Partition{Topic: pr.output}
	if err := pr.transactor.AddPartitions(output); err != nil {
		return nil, err
	}
	pr.transactor.Add(output, outputs)
	if err := pr.transactor.AwaitWrites(); err != nil {
		return nil, err
	}
	return inputs, pr.transactor.SendOffsets(pr.group(), client.NoMembership, position)
}

func parseEnd(commit bool) func(*lineArgs) action {
	return func(w *lineArgs) action {
		name, verb := w.name(aProcessor), w.verb.name
		return func(p *player) {
			pr := p.clientsByName[name].(*processor)
			if pr.position == nil {
				p.narrate("%s has no transaction to %s.", name, verb)
				return
			}
			end := map[bool]func() error{true: pr.transactor.Commit, false: pr.transactor.Reset}[commit]
			var err error
			if pr.runOnTask(func() { err = end() }); err != nil {
				pr.narrateError(verb, err)
			} else {
				p.narrate("%s %ss.", name, verb)
			}
			pr.position = nil
			p.passTime(settleTime)
		}
	}
}

func (pr *processor) narrateError(verb string, err error) {
	if pr.setFact(refused); client.OneOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
		pr.setFact(fenced)
	}
	pr.narrate("%s tries to %s, and fails: %s.", pr.name, verb, errorName(err))
}

func (pr *processor) positionRows(topic string) map[client.Partition]row {
	if topic != pr.input || !pr.first {
		return nil
	}
	return pr.committedOffsetRows("processors", pr.group(), topic)
}

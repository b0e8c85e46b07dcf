package learn

import (
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/record"
	"quipu/sim/client"
)

// processor consumes, processes and produces in transactions. It is in no group, so
// only its transactional id stands between it and another that does the same work.
type processor struct {
	*actor
	input, output string
	transactor    *client.Transactor
	// position is nil unless a transaction is open, and is then how far that has read.
	position []client.Committed
	// first says that it is the scene's first processor of its input.
	first bool
}

func (pr *processor) group() string { return "(" + pr.input + ")" }

func parseProcessor(w *words) action {
	name, input, output := w.declare(aProcessor), w.name(aTopic), w.name(aTopic)
	options := client.TransactorOptions{ID: w.option("id", name), Timeout: w.time("timeout", time.Minute, time.Second, 15*time.Minute), Patience: patience, Modern: true}
	if len(options.ID) > maxNameLength {
		w.wrong("an id can have at most %d bytes", maxNameLength)
	}
	return func(p *play) {
		pr := &processor{actor: p.newActor(name), input: input, output: output, first: true}
		for _, role := range p.order {
			if other, ok := role.(*processor); ok && other.input == input {
				pr.first = false
			}
		}
		pr.transactor = client.NewTransactor(pr.client, options)
		var err error
		if pr.do(func() { err = pr.transactor.Init() }); err != nil {
			p.fail("%s cannot take the transactional id %s: %w", name, options.ID, err)
		}
		p.enter(name, pr)
		p.tell("%s starts, and takes the transactional id %s.", name, options.ID)
		p.pass(rest)
	}
}

func parseProcess(w *words) action {
	name, count := w.name(aProcessor), w.asNumber("a count", w.next("a count"), 1, maxRecords)
	return func(p *play) {
		pr := p.cast[name].(*processor)
		var inputs []string
		var err error
		switch pr.do(func() { inputs, err = pr.process(count) }); {
		case errors.Is(err, kerr.UnstableOffsetCommit):
			p.establish(waiting)
			p.tell("%s asks where to start, and is told %s: another open transaction may yet move the offset.", name, reason(err))
		case err != nil:
			pr.tellRefusal("process", err)
		case len(inputs) == 0:
			p.tell("%s finds nothing to process.", name)
		default:
			p.tell("%s reads %s. In a transaction it writes %s, and its new offset in %s.", name, spaced(inputs), strings.ToUpper(spaced(inputs)), pr.input)
		}
		p.pass(rest)
	}
}

// process runs on the actor's task.
func (pr *processor) process(count int) (inputs []string, err error) {
	position := pr.position
	if position == nil {
		if position, err = pr.committed(pr.group(), pr.input, true); err != nil {
			return nil, err
		}
	}
	for i := range position {
		at := &position[i]
		at.Offset = max(at.Offset, 0)
		records, _, _ := pr.fetch(at.Partition, at.Offset, true)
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
	if err := pr.transactor.Enlist(output); err != nil {
		return nil, err
	}
	pr.transactor.Add(output, outputs)
	if err := pr.transactor.Written(); err != nil {
		return nil, err
	}
	return inputs, pr.transactor.SendOffsets(pr.group(), client.Outsider, position)
}

func parseEnd(commit bool) func(*words) action {
	return func(w *words) action {
		name, verb := w.name(aProcessor), w.verb.name
		return func(p *play) {
			pr := p.cast[name].(*processor)
			if pr.position == nil {
				p.tell("%s has no transaction to %s.", name, verb)
				return
			}
			end := map[bool]func() error{true: pr.transactor.Commit, false: pr.transactor.Reset}[commit]
			var err error
			if pr.do(func() { err = end() }); err != nil {
				pr.tellRefusal(verb, err)
			} else {
				p.tell("%s %ss.", name, verb)
			}
			pr.position = nil
			p.pass(rest)
		}
	}
}

func (pr *processor) tellRefusal(verb string, err error) {
	if pr.establish(refused); client.OneOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
		pr.establish(fenced)
	}
	pr.tell("%s tries to %s, and fails: %s.", pr.name, verb, reason(err))
}

func (pr *processor) places(topic string) map[client.Partition]row {
	if topic != pr.input || !pr.first {
		return nil
	}
	return pr.committedPlaces("processors", pr.group(), topic)
}

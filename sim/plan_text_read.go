package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"quipu/core/guard"
	"quipu/sim/workload"
)

// planReader reads a plan's file line by line.
type planReader struct {
	kept Kept
	// set takes the words of a "set" line, for the cluster, topic or client above it.
	set  func(words []string) error
	once map[string]bool
	// open holds the last fault and those that it follows.
	open []openFault
	// number is that of the line being read.
	number int
	// late checks wait for the end, when the nodes and the topics are known.
	late []lateCheck
	// faults and replicas count what there is so far.
	faults, replicas int
}

type openFault struct {
	then   *[]Fault
	indent int
}

// lateCheck judges one line, given the plan without its topics, clients and faults.
type lateCheck struct {
	line  int
	check func(bare Plan) error
}

func parsePlan(text string) (*Kept, error) {
	r := planReader{kept: Kept{Plan: &Plan{Hardware: usualHardware}}, once: map[string]bool{}}
	for line := range strings.Lines(text) {
		r.number++
		if err := r.line(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", r.number, err)
		}
	}
	if !r.once["cluster"] {
		return nil, errors.New(`it has no "cluster" line`)
	}
	if err := r.kept.Plan.Check(); err != nil {
		return nil, r.blame(err)
	}
	return &r.kept, nil
}

func (r *planReader) later(check func(bare Plan) error) {
	r.late = append(r.late, lateCheck{r.number, check})
}

// blame finds the line that causes a plan's error.
func (r *planReader) blame(whole error) error {
	bare := *r.kept.Plan
	bare.Settings, bare.Hardware, bare.Faults, bare.Workload.Topics, bare.Workload.Clients = nil, usualHardware, nil, nil, nil
	for _, late := range r.late {
		if err := late.check(bare); err != nil && strings.Contains(whole.Error(), err.Error()) {
			return fmt.Errorf("line %d: %w", late.line, err)
		}
	}
	return whole
}

func (r *planReader) line(line string) error {
	if len(line) > maxLineBytes {
		return fmt.Errorf("a line has at most %d bytes", maxLineBytes)
	}
	words := strings.Fields(line)
	if len(words) > 0 && slices.Contains([]string{"about", "without", "breaks", "reaches"}, words[0]) {
		return r.note(words[0], strings.Join(words[1:], " "))
	}
	words, err := splitWords(line)
	if err != nil || len(words) == 0 {
		return err
	}
	switch words[0] {
	case "cluster", "hardware", "topic", "client":
		return r.part(words[0], words[1:])
	case "set":
		if r.set == nil {
			return errors.New(`"set" stands under a cluster, a topic or a client`)
		}
		return r.set(words[1:])
	case "at", "then":
		return r.fault(words, len(line)-len(strings.TrimLeftFunc(line, unicode.IsSpace)))
	}
	return fmt.Errorf("a line starts with about, without, breaks, reaches, cluster, hardware, topic, client, set, at or then, not %.40q", words[0])
}

// note reads a line that says what the plan is kept for.
func (r *planReader) note(start, text string) error {
	switch k := &r.kept; start {
	case "about":
		if len(k.About) > maxLineBytes {
			return fmt.Errorf("the lines about a plan have at most %d bytes", maxLineBytes)
		}
		k.About = strings.TrimSpace(k.About + " " + text)
	case "breaks":
		k.Breaks = text
	case "without":
		k.Without = append(k.Without, text)
		_, err := guard.New([]string{text}, nil)
		return err
	case "reaches":
		if k.Reaches = append(k.Reaches, text); findMark(text) == nil {
			return fmt.Errorf("no mark is named %q", text)
		}
	}
	return nil
}

func (r *planReader) part(start string, words []string) error {
	p := r.kept.Plan
	if start == "cluster" || start == "hardware" {
		if r.once[start] {
			return fmt.Errorf("a plan has one %q line", start)
		}
		r.once[start] = true
	} else if len(words) == 0 || strings.Contains(words[0], "=") {
		return fmt.Errorf("a %s's name comes first", start)
	}
	switch start {
	case "cluster":
		r.later(func(bare Plan) error { return bare.Check() })
		r.set = func(words []string) error {
			r.later(func(bare Plan) error {
				_ = setPairs(&bare.Settings, words) // They have been read once.
				return bare.Check()
			})
			return setPairs(&p.Settings, words)
		}
		return setFields(clusterFields(p), words)
	case "hardware":
		r.later(func(bare Plan) error { bare.Hardware = p.Hardware; return bare.Check() })
		return setFields(fieldsOf(&p.Hardware), words)
	case "topic":
		return r.topic(words[0], words[1:])
	}
	return r.client(words[0], words[1:])
}

func (r *planReader) topic(name string, words []string) error {
	w := &r.kept.Plan.Workload
	if slices.ContainsFunc(w.Topics, func(t workload.Topic) bool { return t.Name == name }) {
		return fmt.Errorf("there is a topic %q already", name)
	}
	topic, i := workload.Topic{Name: name}, len(w.Topics)
	if err := setFields(fieldsOf(&topic, "name", "settings"), words); err != nil {
		return err
	}
	within := func(n int) int { return min(max(n, 1), maxPlanReplicas+1) }
	if r.replicas += within(topic.Partitions) * min(within(topic.Replicas), MaxNodes); r.replicas > maxPlanReplicas {
		return fmt.Errorf("a plan's topics have at most %d replicas of partitions in all", maxPlanReplicas)
	}
	w.Topics = append(w.Topics, topic)
	r.later(func(bare Plan) error { bare.Workload.Topics = []workload.Topic{topic}; return bare.Check() })
	r.set = func(words []string) error {
		r.later(func(bare Plan) error {
			bare.Workload.Topics = []workload.Topic{topic}
			_ = setPairs(&bare.Workload.Topics[0].Settings, words) // They have been read once.
			return bare.Check()
		})
		return setPairs(&w.Topics[i].Settings, words)
	}
	return nil
}

func (r *planReader) client(name string, words []string) error {
	w := &r.kept.Plan.Workload
	i := len(w.Clients)
	if i == maxPlanClients {
		return fmt.Errorf("a plan has at most %d clients", maxPlanClients)
	}
	w.Clients = append(w.Clients, workload.Client{Name: name, Kind: kindIn(name)})
	r.later(func(bare Plan) error {
		bare.Workload.Topics, bare.Workload.Clients = w.Topics, w.Clients[:i+1]
		return bare.Workload.Validate()
	})
	r.set = func(words []string) error {
		err := setPairs(&w.Clients[i].Knobs, words)
		for _, word := range words {
			knob, _, _ := strings.Cut(word, "=")
			if n := w.Clients[i].Knobs[knob]; n < -maxKnob || n > maxKnob {
				return fmt.Errorf("%s: a client's numbers are from %d to %d", knob, -maxKnob, maxKnob)
			}
		}
		return err
	}
	return setFields(fieldsOf(&w.Clients[i], "name", "knobs"), words)
}

// fault puts a "then" under the nearest fault above that is indented less.
func (r *planReader) fault(words []string, indent int) error {
	if r.faults++; r.faults > maxPlanFaults {
		return fmt.Errorf("a plan has at most %d faults", maxPlanFaults)
	}
	f, err := parseFault(words)
	if err != nil {
		return err
	}
	if words[0] == "at" {
		r.open, indent = []openFault{{&r.kept.Plan.Faults, -1}}, -1
	} else if len(r.open) == 0 {
		return errors.New(`"then" follows a fault, and the first fault starts with "at"`)
	}
	for indent >= 0 && r.open[len(r.open)-1].indent >= indent {
		r.open = r.open[:len(r.open)-1]
	}
	list := r.open[len(r.open)-1].then
	*list = append(*list, f)
	r.open = append(r.open, openFault{&(*list)[len(*list)-1].Then, indent})
	r.later(func(bare Plan) error { return bare.checkFaults([]Fault{f}) })
	return nil
}

// parseFault reads what [Fault.sentence] wrote.
func parseFault(words []string) (f Fault, err error) {
	// after takes a keyword and gives the word after it, if that keyword is next.
	after := func(keyword string) (value string, ok bool) {
		if ok = len(words) > 1 && words[0] == keyword; ok {
			value, words = words[1], words[2:]
		}
		return value, ok
	}
	timeAfter := func(keyword string, d *Duration) {
		if text, ok := after(keyword); ok && err == nil {
			err = d.UnmarshalText([]byte(text))
		}
	}
	if words[0] == "then" {
		words = words[1:]
		timeAfter("after", &f.After)
	} else {
		timeAfter("at", &f.After)
	}
	f.Mark, _ = after("on")
	timeAfter("wait", &f.Delay)
	if len(words) < 2 {
		return f, errors.New(`a fault has a time, a kind and a target, as in "at 2s: crash leader for 500ms"`)
	}
	f.Kind, f.Target, words = Kind(words[0]), Role(words[1]), words[2:]
	other, _ := after("to")
	f.Other = Role(other)
	if timeAfter("for", &f.For); err != nil {
		return f, err
	}
	err = setFields(fieldsOf(&f, faultWords...), words)
	return f, err
}

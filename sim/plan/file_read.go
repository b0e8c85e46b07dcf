package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"quipu/core/base/guard"
	"quipu/sim/workload"
)

// fileReader reads a plan's file line by line.
type fileReader struct {
	file File
	// setPairs takes the words of a "set" line, for the cluster, topic or client above it.
	setPairs func(words []string) error
	seen     map[string]bool
	// openFaults holds the last fault and those that it follows.
	openFaults []openFault
	// lineNumber is that of the line being read.
	lineNumber int
	// lineChecks wait for the end, when the nodes and the topics are known.
	lineChecks []lineCheck
	// faults and replicas count what there is so far.
	faults, replicas int
}

type openFault struct {
	then   *[]Fault
	indent int
}

// lineCheck repeats the part of [Plan.Check] that one line can fail, so that an error can
// name its line. It is given the plan without its topics, clients and faults.
type lineCheck struct {
	line  int
	check func(bare Plan) error
}

func parseFile(text string) (*File, error) {
	r := fileReader{file: File{Plan: &Plan{Hardware: defaultHardware}}, seen: map[string]bool{}}
	for line := range strings.Lines(text) {
		r.lineNumber++
		if err := r.readLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", r.lineNumber, err)
		}
	}
	if !r.seen["cluster"] {
		return nil, errors.New(`it has no "cluster" line`)
	}
	if err := r.file.Plan.Check(); err != nil {
		return nil, r.locateError(err)
	}
	return &r.file, nil
}

func (r *fileReader) addLineCheck(check func(bare Plan) error) {
	r.lineChecks = append(r.lineChecks, lineCheck{r.lineNumber, check})
}

// locateError finds the line that causes a plan's error.
func (r *fileReader) locateError(whole error) error {
	bare := *r.file.Plan
	bare.Settings, bare.Hardware, bare.Faults, bare.Workload.Topics, bare.Workload.Clients = nil, defaultHardware, nil, nil, nil
	for _, late := range r.lineChecks {
		if err := late.check(bare); err != nil && strings.Contains(whole.Error(), err.Error()) {
			return fmt.Errorf("line %d: %w", late.line, err)
		}
	}
	return whole
}

func (r *fileReader) readLine(readLine string) error {
	if len(readLine) > maxLineBytes {
		return fmt.Errorf("a line has at most %d bytes", maxLineBytes)
	}
	words := strings.Fields(readLine)
	if len(words) > 0 && slices.Contains([]string{"about", "without", "breaks", "reaches"}, words[0]) {
		return r.readPurposeLine(words[0], strings.Join(words[1:], " "))
	}
	words, err := splitWords(readLine)
	if err != nil || len(words) == 0 {
		return err
	}
	switch words[0] {
	case "cluster", "hardware", "topic", "client":
		return r.readDeclaration(words[0], words[1:])
	case "set":
		if r.setPairs == nil {
			return errors.New(`"set" stands under a cluster, a topic or a client`)
		}
		return r.setPairs(words[1:])
	case "at", "then":
		return r.readFault(words, len(readLine)-len(strings.TrimLeftFunc(readLine, unicode.IsSpace)))
	}
	return fmt.Errorf("a line starts with about, without, breaks, reaches, cluster, hardware, topic, client, set, at or then, not %.40q", words[0])
}

// readPurposeLine reads a line that says what the plan is kept for.
func (r *fileReader) readPurposeLine(start, text string) error {
	switch file := &r.file; start {
	case "about":
		if len(file.About) > maxLineBytes {
			return fmt.Errorf("the lines about a plan have at most %d bytes", maxLineBytes)
		}
		file.About = strings.TrimSpace(file.About + " " + text)
	case "breaks":
		file.Breaks = text
	case "without":
		file.Without = append(file.Without, text)
		_, err := guard.New([]string{text}, nil)
		return err
	case "reaches":
		if file.Reaches = append(file.Reaches, text); findMark(text) == nil {
			return fmt.Errorf("no mark is named %q", text)
		}
	}
	return nil
}

func (r *fileReader) readDeclaration(start string, words []string) error {
	p := r.file.Plan
	if start == "cluster" || start == "hardware" {
		if r.seen[start] {
			return fmt.Errorf("a plan has one %q line", start)
		}
		r.seen[start] = true
	} else if len(words) == 0 || strings.Contains(words[0], "=") {
		return fmt.Errorf("a %s's name comes first", start)
	}
	switch start {
	case "cluster":
		r.addLineCheck(func(bare Plan) error { return bare.Check() })
		r.setPairs = func(words []string) error {
			r.addLineCheck(func(bare Plan) error {
				_ = parseMap(&bare.Settings, words) // They have been read once.
				return bare.Check()
			})
			return parseMap(&p.Settings, words)
		}
		return parseFields(clusterFields(p), words)
	case "hardware":
		r.addLineCheck(func(bare Plan) error { bare.Hardware = p.Hardware; return bare.Check() })
		return parseFields(fieldsOf(&p.Hardware), words)
	case "topic":
		return r.readTopic(words[0], words[1:])
	}
	return r.readClient(words[0], words[1:])
}

func (r *fileReader) readTopic(name string, words []string) error {
	w := &r.file.Plan.Workload
	if slices.ContainsFunc(w.Topics, func(t workload.Topic) bool { return t.Name == name }) {
		return fmt.Errorf("there is a topic %q already", name)
	}
	topic, i := workload.Topic{Name: name}, len(w.Topics)
	if err := parseFields(fieldsOf(&topic, "name", "settings"), words); err != nil {
		return err
	}
	within := func(n int) int { return min(max(n, 1), maxPlanReplicas+1) }
	if r.replicas += within(topic.Partitions) * min(within(topic.Replicas), MaxNodes); r.replicas > maxPlanReplicas {
		return fmt.Errorf("a plan's topics have at most %d replicas of partitions in all", maxPlanReplicas)
	}
	w.Topics = append(w.Topics, topic)
	r.addLineCheck(func(bare Plan) error { bare.Workload.Topics = []workload.Topic{topic}; return bare.Check() })
	r.setPairs = func(words []string) error {
		r.addLineCheck(func(bare Plan) error {
			bare.Workload.Topics = []workload.Topic{topic}
			_ = parseMap(&bare.Workload.Topics[0].Settings, words) // They have been read once.
			return bare.Check()
		})
		return parseMap(&w.Topics[i].Settings, words)
	}
	return nil
}

func (r *fileReader) readClient(name string, words []string) error {
	w := &r.file.Plan.Workload
	i := len(w.Clients)
	if i == maxPlanClients {
		return fmt.Errorf("a plan has at most %d clients", maxPlanClients)
	}
	w.Clients = append(w.Clients, workload.Client{Name: name, Kind: clientKindOf(name)})
	r.addLineCheck(func(bare Plan) error {
		bare.Workload.Topics, bare.Workload.Clients = w.Topics, w.Clients[:i+1]
		return bare.Workload.Validate()
	})
	r.setPairs = func(words []string) error {
		err := parseMap(&w.Clients[i].Knobs, words)
		for _, word := range words {
			knob, _, _ := strings.Cut(word, "=")
			if n := w.Clients[i].Knobs[knob]; n < -maxKnob || n > maxKnob {
				return fmt.Errorf("%s: a client's numbers are from %d to %d", knob, -maxKnob, maxKnob)
			}
		}
		return err
	}
	return parseFields(fieldsOf(&w.Clients[i], "name", "knobs"), words)
}

// readFault puts a "then" under the nearest fault above that is indented less.
func (r *fileReader) readFault(words []string, indent int) error {
	if r.faults++; r.faults > maxPlanFaults {
		return fmt.Errorf("a plan has at most %d faults", maxPlanFaults)
	}
	f, err := parseFault(words)
	if err != nil {
		return err
	}
	if words[0] == "at" {
		r.openFaults, indent = []openFault{{&r.file.Plan.Faults, -1}}, -1
	} else if len(r.openFaults) == 0 {
		return errors.New(`"then" follows a fault, and the first fault starts with "at"`)
	}
	for indent >= 0 && r.openFaults[len(r.openFaults)-1].indent >= indent {
		r.openFaults = r.openFaults[:len(r.openFaults)-1]
	}
	list := r.openFaults[len(r.openFaults)-1].then
	*list = append(*list, f)
	r.openFaults = append(r.openFaults, openFault{&(*list)[len(*list)-1].Then, indent})
	r.addLineCheck(func(bare Plan) error { return bare.checkFaults([]Fault{f}) })
	return nil
}

// parseFault reads what [Fault.formatLine] wrote.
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
	err = parseFields(fieldsOf(&f, positionalFaultFields...), words)
	return f, err
}

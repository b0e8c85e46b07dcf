package learn

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"quipu/sim/report"
)

// Options are what a play is given besides its script.
type Options struct {
	// Seed decides the small delays of disks and networks.
	Seed uint64
	// Timeline asks for the result to have one.
	Timeline bool
}

// Result is what came of a play.
type Result struct {
	// Outcomes are those that the script asked for, in order.
	Outcomes []Outcome
	// Measurements has one for each load.
	Measurements []Measurement
	// Timeline has the scenes one after another.
	Timeline *report.Timeline

	// remarks are the paragraphs whose conditions held.
	remarks []string
}

// Outcome sums up what became of a client's records.
type Outcome struct{ Scene, Text string }

// Measurement is how a load fared, in simulated time.
type Measurement struct {
	Requests         int
	Took, MedianWait time.Duration
}

// player is the state of one playing of a script.
type player struct {
	transcript
	// sceneState is nil until the scene has a cluster.
	*sceneState
	options  Options
	recorder *report.Recorder
	result   Result

	sceneTitle string
	steps      int
	facts      map[fact]bool
	// What the earlier scenes took.
	clusters int
	elapsed  time.Duration
	effort   int64
}

// failure is what [player.fail] panics with.
type failure struct{ error }

// fail ends the play with an error about the present line. A client's task must not call it.
func (p *player) fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// Play writes the script's transcript as it goes. A line that cannot be carried out
// ends it with a [*LineError].
func (s *Script) Play(out io.Writer, options Options) (Result, error) {
	p := &player{transcript: transcript{out: out}, options: options, facts: map[fact]bool{}}
	if options.Timeline {
		p.recorder = report.NewRecorder()
	}
	defer p.endScene()
	for _, step := range s.steps {
		if err := p.runAction(step.act); err != nil {
			return p.result, &LineError{Line: step.line, Err: err}
		}
		if p.err != nil {
			return p.result, p.err
		}
	}
	if p.endScene(); p.recorder == nil {
		return p.result, nil
	}
	timeline, err := p.recorder.Finish(p.elapsed, nil)
	if err != nil {
		return p.result, err
	}
	timeline.Title, timeline.Unjudged, p.result.Timeline = cmp.Or(s.Question, "A lesson"), true, timeline
	for _, o := range p.result.Outcomes {
		timeline.Facts = append(timeline.Facts, o.String())
	}
	return p.result, nil
}

func (o Outcome) String() string {
	text := strings.ReplaceAll(o.Text, noBreakSpace, " ")
	if o.Scene == "" {
		return text
	}
	return o.Scene + ": " + text
}

func (p *player) runAction(act action) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case failure:
			err = value.error
		default:
			if p.sceneState == nil || len(p.without) == 0 {
				panic(value)
			}
			cause, _, _ := strings.Cut(fmt.Sprint(value), "\n")
			err = fmt.Errorf("without %s, a broker panics: %s", p.without[0], cause)
		}
	}()
	act(p)
	return nil
}

func (p *player) beginScene(title string) {
	p.endScene()
	p.sceneTitle, p.steps = title, 0
	clear(p.facts)
	p.heading(title, "-")
}

func (p *player) beginStep(title string) {
	p.steps++
	clear(p.facts)
	p.facts[unguarded] = p.sceneState != nil && len(p.without) > 0
	p.block("step", false)
	p.wrap(fmt.Sprintf("%d. ", p.steps), title)
}

// narrate adds a line to the account of what happens, and to the timeline.
func (p *player) narrate(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	p.item("   * ", text)
	p.world.Tracef("lesson", "%s", text)
}

func (p *player) setFact(f fact) { p.facts[f] = true }

// describeFinding gives a sentence about some records, such as " Lost: c d.", and sets its fact if there are any.
func (p *player) describeFinding(f fact, label string, records []string) string {
	p.facts[f] = p.facts[f] || len(records) > 0
	return " " + labelled(label, records)
}

// labelled keeps a short list on one line with its label.
func labelled(label string, records []string) string {
	text := fmt.Sprintf("%s: %s.", label, formatRecords(records))
	if len(text) < width/2 {
		return unbroken(text)
	}
	return text
}

func (p *player) printOutcome(text string) {
	p.result.Outcomes = append(p.result.Outcomes, Outcome{p.sceneTitle, text})
	p.item("  => ", text)
}

func (p *player) printRule(rule string) {
	if outcomes := p.result.Outcomes; len(outcomes) > 1 && outcomes[0].Scene != outcomes[len(outcomes)-1].Scene {
		p.heading("Side by side", "-")
		for i, o := range outcomes {
			if i == 0 || o.Scene != outcomes[i-1].Scene {
				p.paragraph(strings.TrimSpace(o.Scene))
			}
			p.wrap("  => ", o.Text)
		}
	}
	p.heading("The rule", "-")
	p.paragraph(rule)
}

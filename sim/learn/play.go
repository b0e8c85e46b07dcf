package learn

import (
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
	// Picture asks for the result to have one.
	Picture bool
}

// Result is what came of a play.
type Result struct {
	// Outcomes are those that the script asked for, in order.
	Outcomes []Outcome
	// Measurements has one for each load.
	Measurements []Measurement
	// Timeline is that of the first scene, and holds the later ones.
	Timeline *report.Timeline
	// Picture is of the last scene as the play ended, or nil if that had no cluster.
	Picture *Picture
	// Passages are the transcript, for a reader that lays it out itself.
	Passages []Passage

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
	options Options
	result  Result

	sceneTitle string
	steps      int
	facts      map[fact]bool
	// summedUp are the clients whose outcomes this step has asked for.
	summedUp []summarizer
	// effort is what the earlier scenes took, and the work outside this one's world.
	effort int64
}

// failure is what [player.fail] panics with.
type failure struct{ error }

// fail ends the play with an error about the present line. A client's task must not call it.
func (p *player) fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// Play writes the script's transcript as it goes. A line that cannot be carried out, or an
// expectation that is not met, ends it with a [*LineError]. The result then has all up to there.
func (s *Script) Play(out io.Writer, options Options) (Result, error) {
	p := &player{transcript: transcript{out: out}, options: options, facts: map[fact]bool{}}
	defer p.endScene()
	err := p.playSteps(s.steps)
	p.result.Passages = p.passages
	if options.Picture && p.sceneState != nil {
		_ = p.runAction((*player).takePicture) // A play that is out of effort gets one without the groups' offsets.
	}
	if p.endScene(); options.Timeline {
		p.result.titleTimeline(s.Question, err)
	}
	return p.result, err
}

func (p *player) playSteps(steps []step) error {
	for i, step := range steps {
		p.position = i
		if err := p.runAction(step.act); err != nil {
			return &LineError{Line: step.number, Err: err}
		}
		if p.err != nil {
			return p.err
		}
	}
	return nil
}

func (o Outcome) String() string {
	text := breakable(o.Text)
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
			if p.sceneState == nil || len(p.declared.without) == 0 {
				panic(value)
			}
			cause, _, _ := strings.Cut(fmt.Sprint(value), "\n")
			err = fmt.Errorf("without %s, a broker panics: %s", joinList(p.declared.without, "and"), cause)
		}
	}()
	act(p)
	return nil
}

func (p *player) beginScene(title string) {
	p.endScene()
	p.sceneTitle, p.steps, p.summedUp = title, 0, nil
	clear(p.facts)
	p.heading(title, "-")
}

func (p *player) beginStep(title string) {
	p.steps, p.summedUp = p.steps+1, nil
	clear(p.facts)
	p.facts[unguarded] = p.sceneState != nil && len(p.declared.without) > 0
	p.block("step", false)
	number := fmt.Sprintf("%d. ", p.steps)
	p.wrap(Step, number, title)
	p.recordText(number + title)
}

// narrate adds a line to the account of what happens, and to the timeline.
func (p *player) narrate(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	p.item(Event, "   * ", text)
	p.recordText(text)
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
	p.item(Conclusion, "  => ", text)
	p.recordText("=> " + text)
}

func (p *player) printRule(rule string) {
	if outcomes := p.result.Outcomes; len(outcomes) > 1 && outcomes[0].Scene != outcomes[len(outcomes)-1].Scene {
		p.heading("Side by side", "-")
		for i, o := range outcomes {
			if i == 0 || o.Scene != outcomes[i-1].Scene {
				p.paragraph(strings.TrimSpace(o.Scene))
			}
			p.wrap(Conclusion, "  => ", o.Text)
		}
	}
	p.heading("The rule", "-")
	p.paragraph(rule)
}

package learn

import (
	"cmp"
	"strings"

	"quipu/core/base/ids"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/report"
)

// lessonSource is the source of the transcript's own lines in a timeline.
const lessonSource = "lesson"

// startRecording gives the scene a recorder if a timeline is wanted, and shows it each node after each turn.
// Scenes share no recorder: it would take the next scene's empty cluster for a deletion of all topics.
func (p *player) startRecording() {
	if !p.options.Timeline {
		return
	}
	p.recorder = report.NewRecorder()
	p.world.OnTrace(p.recorder.RecordTrace)
	for _, n := range p.nodes {
		n.AfterTurn = func() { p.recordNode(n) }
		p.recordNode(n)
	}
}

// stopRecording adds the scene to the result's timeline.
func (p *player) stopRecording() {
	if p.recorder == nil {
		return
	}
	timeline, _ := p.recorder.Finish(p.world.Now(), nil) // Only the drawing of a violation can fail.
	if timeline.Scene = p.sceneTitle; p.result.Timeline == nil {
		p.result.Timeline = timeline
	} else {
		p.result.Timeline.LaterScenes = append(p.result.Timeline.LaterScenes, timeline)
	}
}

// titleTimeline gives the timeline what stands above all its scenes. The failure may be nil.
func (r *Result) titleTimeline(question string, failure error) {
	r.Timeline = cmp.Or(r.Timeline, &report.Timeline{})
	r.Timeline.Title, r.Timeline.Unjudged = cmp.Or(question, "A lesson"), true
	for _, o := range r.Outcomes {
		r.Timeline.Facts = append(r.Timeline.Facts, o.String())
	}
	if failure != nil {
		r.Timeline.Facts = append(r.Timeline.Facts, "The play failed at "+failure.Error())
	}
}

func (s *sceneState) recordNode(n *node) {
	view := n.View()
	if view.Image != nil {
		metadata := cluster.Metadata(&view, nil)
		s.recorder.RecordMetadata(s.world.Now(), &metadata)
	}
	s.recorder.RecordNode(s.world.Now(), report.Node{
		ID: n.ID, Up: n.Up(), Controller: view.Controller == n.ID, Replicas: cluster.AppendReplicaStates(nil, &view), Storage: n.Storage,
	})
}

// recordFault records a fault that takes no time.
func (s *sceneState) recordFault(host, text string) {
	if s.recorder == nil {
		return
	}
	s.recorder.RecordFault(host, s.world.Now(), s.world.Now(), text)
	for _, n := range s.nodes {
		s.recordNode(n)
	}
}

// recordText adds a line of the transcript to the scene's timeline, if there is a scene.
func (p *player) recordText(text string) {
	if p.sceneState != nil {
		p.world.Tracef(lessonSource, "%s", breakable(text))
	}
}

func (s *sceneState) recordDrawing(name client.Partition) {
	if s.recorder != nil {
		var text strings.Builder
		s.drawPartition(&transcript{out: &text}, name, nil, s.queueRows(name))
		s.recorder.RecordDrawing(s.world.Now(), name.String(), strings.ReplaceAll("\n"+text.String(), "\n"+indent, "\n")[1:])
	}
}

// queueRows show under a log what each share group has settled in it, and what each member has acquired. They
// come from what the members have heard: to ask a broker would make a play with a timeline another than one without.
func (s *sceneState) queueRows(name client.Partition) (rows []row) {
	mark := func(r row, record readRecord, text string) {
		if record.partition == name {
			r.cells[ids.Offset(record.offset)] = text
		}
	}
	for _, role := range s.clients {
		r := row{cells: map[ids.Offset]string{}}
		switch role := role.(type) {
		case *shareGroup:
			r.label = role.name
			for _, record := range role.accepted {
				mark(r, record, "accepted")
			}
			for _, record := range role.rejected {
				mark(r, record, "rejected")
			}
		case *shareMember:
			r.label = role.name
			for _, record := range role.held {
				mark(r, record.readRecord, "acquired")
			}
		}
		if len(r.cells) > 0 {
			rows = append(rows, r)
		}
	}
	return rows
}

package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// stillOpen is the end of a span that has not ended.
const stillOpen time.Duration = -1

// Recorder makes a timeline of what it is shown. The times that it is given must not go back.
type Recorder struct {
	timeline Timeline
	lanes    map[string]*Lane
	// openSpans finds the span of a state that a node is in.
	openSpans  map[laneState]int
	applied    uint64
	partitions map[ids.Partition]*Partition
	// present are the partitions in the newest metadata.
	present  []replicas.PartitionState
	replicas map[replicaID]*watchedReplica
	// nameCounts counts the partitions that have had each name.
	nameCounts map[string]int
	// drawings has the last of each partition.
	drawings map[string]string
}

type laneState struct {
	lane *Lane
	kind SpanKind
}

type replicaID struct {
	partition ids.Partition
	node      ids.Node
}

type watchedReplica struct {
	*Replica
	files disklog.Outliner
}

// NewRecorder makes a recorder that has seen nothing.
func NewRecorder() *Recorder {
	return &Recorder{
		lanes: map[string]*Lane{}, openSpans: map[laneState]int{}, partitions: map[ids.Partition]*Partition{},
		replicas: map[replicaID]*watchedReplica{}, nameCounts: map[string]int{}, drawings: map[string]string{},
	}
}

// RecordTrace takes a line of the trace. It suits [world.World.OnTrace].
func (r *Recorder) RecordTrace(e world.TraceEntry) {
	r.timeline.Events = append(r.timeline.Events, Event(e))
}

func (r *Recorder) lane(name string, group *[]*Lane) *Lane {
	if r.lanes[name] == nil {
		r.lanes[name] = &Lane{Name: name}
		*group = append(*group, r.lanes[name])
	}
	return r.lanes[name]
}

// RecordFault adds a fault to a host's lane. A host that RecordNode has not seen yet is taken for a client.
func (r *Recorder) RecordFault(host string, from, to time.Duration, text string) {
	lane := r.lane(host, &r.timeline.Clients)
	// A fault on several links at once is one span.
	if kind, other, link := strings.Cut(text, " to "); link && len(lane.Spans) > 0 {
		if last := &lane.Spans[len(lane.Spans)-1]; last.From == from && last.To == to && strings.HasPrefix(last.Text, kind+" to ") {
			last.Text += ", " + other
			return
		}
	}
	lane.Spans = append(lane.Spans, Span{Kind: Fault, From: from, To: to, Text: text})
}

// BeginFault is RecordFault for a fault whose end is not known yet. It lasts until end is called, or the run is over.
func (r *Recorder) BeginFault(host string, at time.Duration, text string) (end func(at time.Duration)) {
	lane := r.lane(host, &r.timeline.Clients)
	i := len(lane.Spans)
	lane.Spans = append(lane.Spans, Span{Kind: Fault, From: at, To: stillOpen, Text: text})
	return func(at time.Duration) { lane.Spans[i].To = at }
}

// RecordDrawing takes a drawing of a partition's records, and keeps it if it differs from the last.
func (r *Recorder) RecordDrawing(at time.Duration, partition, text string) {
	if r.drawings[partition] != text {
		r.drawings[partition] = text
		r.timeline.Drawings = append(r.timeline.Drawings, Event{At: at, Who: partition, Text: text})
	}
}

// Node is a machine with a broker on it, at one moment.
type Node struct {
	ID             ids.Node
	Up, Controller bool
	// Replicas is its broker's own view of them.
	Replicas []replicas.ReplicaState
	Storage  disklog.Storage
}

func nodeName(id ids.Node) string {
	if id == ids.NoNode {
		return ""
	}
	return cluster.HostName(id)
}

func nodeNames(nodes []ids.Node) []string {
	names := make([]string, len(nodes))
	for i, id := range nodes {
		names[i] = nodeName(id)
	}
	return names
}

// RecordNode takes a node's state. Call it after each turn, after [Recorder.RecordMetadata],
// and when the process has ended. Its lane is named n1, n2 and so on.
func (r *Recorder) RecordNode(at time.Duration, n Node) {
	lane := r.lane(nodeName(n.ID), &r.timeline.Nodes)
	r.updateSpan(at, laneState{lane, Running}, n.Up)
	r.updateSpan(at, laneState{lane, Controlling}, n.Up && n.Controller)
	views := map[ids.Partition]ReplicaView{}
	for _, s := range n.Replicas {
		if n.Up && s.Ready {
			views[s.Partition] = ReplicaView{Ready: true, Leading: s.Leading, LeaderEpoch: s.LeaderEpoch, LogStartOffset: s.LogStartOffset, HighWatermark: s.HighWatermark, LogEndOffset: s.LogEndOffset}
		}
	}
	for _, p := range r.present {
		if replica := r.replicas[replicaID{p.ID, n.ID}]; replica != nil {
			replica.appendIfChanged(State{At: at, ReplicaView: views[p.ID], Log: replica.files.Outline(n.Storage, p.ID)})
		}
	}
}

func (r *Replica) appendIfChanged(s State) {
	if n := len(r.States); n == 0 || r.States[n-1].ReplicaView != s.ReplicaView || !slices.Equal(r.States[n-1].Log, s.Log) {
		r.States = append(r.States, s)
	}
}

// updateSpan opens or closes the span of a state.
func (r *Recorder) updateSpan(at time.Duration, s laneState, holds bool) {
	switch i, held := r.openSpans[s]; {
	case holds && !held:
		r.openSpans[s] = len(s.lane.Spans)
		s.lane.Spans = append(s.lane.Spans, Span{Kind: s.kind, From: at, To: stillOpen})
	case held && !holds:
		s.lane.Spans[i].To = at
		delete(r.openSpans, s)
	}
}

// RecordMetadata takes a node's metadata, and ignores it unless it is the newest so far.
func (r *Recorder) RecordMetadata(at time.Duration, m *replicas.Metadata) {
	if m.Applied <= r.applied {
		return
	}
	stays := map[ids.Partition]bool{}
	for _, state := range m.Partitions {
		stays[state.ID] = true
		r.partition(state).appendIfChanged(Roles{
			At: at, Leader: nodeName(state.Leader), LeaderEpoch: state.LeaderEpoch, ISR: nodeNames(state.ISR), Eligible: nodeNames(state.Eligible),
		})
	}
	for _, state := range r.present {
		if !stays[state.ID] {
			r.partitions[state.ID].appendIfChanged(Roles{At: at, Deleted: true})
		}
	}
	r.applied, r.present = m.Applied, m.Partitions
}

func (p *Partition) appendIfChanged(now Roles) {
	var last *Roles
	if len(p.Roles) > 0 {
		last = &p.Roles[len(p.Roles)-1]
	}
	if now.Change = describeChange(last, now); now.Change != "" {
		p.Roles = append(p.Roles, now)
	}
}

func (r *Recorder) partition(state replicas.PartitionState) *Partition {
	p := r.partitions[state.ID]
	if p == nil {
		p = &Partition{Name: state.Name}
		if r.nameCounts[state.Name]++; r.nameCounts[state.Name] > 1 {
			p.Name += fmt.Sprintf(" (%d)", r.nameCounts[state.Name])
		}
		r.partitions[state.ID], r.timeline.Partitions = p, append(r.timeline.Partitions, p)
	}
	for _, node := range slices.Sorted(slices.Values(state.Replicas)) {
		if id := (replicaID{state.ID, node}); r.replicas[id] == nil {
			r.replicas[id] = &watchedReplica{Replica: &Replica{Node: nodeName(node)}}
			p.Replicas = append(p.Replicas, r.replicas[id].Replica)
		}
	}
	return p
}

// Finish ends the recording, with a violation or with nil. The caller adds the
// title and the facts.
func (r *Recorder) Finish(end time.Duration, broken *invariants.Violation) (*Timeline, error) {
	t := &r.timeline
	t.End = end
	for _, lane := range r.lanes {
		for i, span := range lane.Spans {
			if span.To == stillOpen || span.To > end {
				lane.Spans[i].To = end
			}
		}
	}
	slices.SortFunc(t.Nodes, func(a, b *Lane) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	slices.SortFunc(t.Clients, func(a, b *Lane) int { return strings.Compare(a.Name, b.Name) })
	// Internal topics go last.
	internal := func(p *Partition) int { return len(p.Name) - len(strings.TrimPrefix(p.Name, "__")) }
	slices.SortStableFunc(t.Partitions, func(a, b *Partition) int { return internal(a) - internal(b) })
	if broken == nil {
		return t, nil
	}
	return t, r.placeViolation(broken)
}

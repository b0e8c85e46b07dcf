package report

import (
	"time"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
)

// Timeline is all that a page shows. Every list in it that has times is in their order.
type Timeline struct {
	Title string `json:"title"`
	// Facts are a few words each, shown under the title.
	Facts []string `json:"facts"`
	// Replay is a command that gives the same run, or empty.
	Replay string `json:"replay"`
	// Plan is the text of the run's plan, or empty.
	Plan       string        `json:"-"`
	End        time.Duration `json:"end"`
	Nodes      []*Lane       `json:"nodes"`
	Clients    []*Lane       `json:"clients"`
	Partitions []*Partition  `json:"partitions"`
	Events     []Event       `json:"events"`
	// Violation is nil if every promise was kept.
	Violation *Violation `json:"violation"`
	// Unjudged says that no checker saw the run, so the page gives no verdict.
	Unjudged bool `json:"-"`
	// Drawings show single records, as text. Each is of the partition named in its Who.
	Drawings []Event `json:"drawings"`
	// LaterScenes are further runs on the same page, each of another cluster and with a clock
	// of its own. The page shows one at a time, and offers the others by their Scene.
	LaterScenes []*Timeline `json:"later"`
	Scene       string      `json:"scene"`
}

// Lane is one host's row in the timeline: its processes or requests, and its faults.
type Lane struct {
	Name  string `json:"name"`
	Spans []Span `json:"spans"`
}

// Span is a stretch of a lane, or an instant.
type Span struct {
	Kind SpanKind      `json:"kind"`
	From time.Duration `json:"from"`
	To   time.Duration `json:"to"`
	Text string        `json:"text"`
}

// SpanKind decides how a span is drawn.
type SpanKind string

// The kinds of span.
const (
	// Running is the life of a process, and Controlling the time in which it takes itself for the controller.
	Running     SpanKind = "running"
	Controlling SpanKind = "controlling"
	Fault       SpanKind = "fault"
	// A request was Served, Refused with an error code, or Unanswered.
	Served     SpanKind = "served"
	Refused    SpanKind = "refused"
	Unanswered SpanKind = "unanswered"
)

// Partition is the history of one partition. A topic that is made again has new ones.
type Partition struct {
	Name     string     `json:"name"`
	Roles    []Roles    `json:"roles"`
	Replicas []*Replica `json:"replicas"`
}

// Roles is what the newest metadata says of a partition, from a moment on.
type Roles struct {
	At time.Duration `json:"at"`
	// Leader is empty if there is none.
	Leader      string          `json:"leader"`
	LeaderEpoch ids.LeaderEpoch `json:"epoch"`
	ISR         []string        `json:"isr"`
	Eligible    []string        `json:"eligible"`
	Deleted     bool            `json:"deleted,omitempty"`
	// Change says in words how these differ from the roles before.
	Change string `json:"change"`
}

// Replica is the history of one node's copy of a partition.
type Replica struct {
	Node   string  `json:"node"`
	States []State `json:"states"`
}

// State is a replica from a moment on.
type State struct {
	At time.Duration `json:"at"`
	ReplicaView
	// Log is what its files hold, whether or not the node is running.
	Log []disklog.EpochRange `json:"log"`
}

// ReplicaView is a broker's own view of its replica. It is zero unless the replica is Ready.
type ReplicaView struct {
	Ready          bool            `json:"ready"`
	Leading        bool            `json:"leading"`
	LeaderEpoch    ids.LeaderEpoch `json:"epoch"`
	LogStartOffset ids.Offset      `json:"start"`
	HighWatermark  ids.Offset      `json:"watermark"`
	LogEndOffset   ids.Offset      `json:"end"`
}

// Event is a line of the trace.
type Event struct {
	At   time.Duration `json:"at"`
	Who  string        `json:"who"`
	Text string        `json:"text"`
}

// The sources of the trace lines that a page always keeps, however long the run.
const (
	FaultSource    = "fault"
	MetadataSource = "metadata"
)

// Violation is a broken promise.
type Violation struct {
	Promise string `json:"promise"`
	Detail  string `json:"detail"`
	// At is when it happened, as far as the detail tells, or else when it was found.
	At time.Duration `json:"at"`
	// Partition is the name of the one concerned, or empty.
	Partition string `json:"partition"`
	// Causes are the last events before it that bear on it.
	Causes []Event `json:"causes"`
	// Porcupine is that checker's own page, for a history that is not linearizable.
	Porcupine string `json:"-"`
}

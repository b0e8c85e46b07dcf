package learn

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/core/base/ids"
	"quipu/sim/client"
)

// maxPictured is how many offsets of a log, or records of a client, a picture has. They are the last.
const maxPictured = 40

// Picture is a scene at rest, as plain data, with the lines that a script could go on with.
type Picture struct {
	Time       time.Duration
	Nodes      []NodePicture
	Partitions []PartitionPicture
	Clients    []ClientPicture
	// Lost are the records that were acknowledged, and that the log no longer has.
	Lost []string
	// Without names the safeguards that are off.
	Without []string
	// Faulty says that there is something to heal.
	Faulty bool
}

// Choice is a line that could come next. One with no Line is not possible now.
type Choice struct{ Label, Line string }

// NodePicture is a node, and its replicas of the script's topics.
type NodePicture struct {
	Name string
	Up   bool
	// Roles are such as "controller", and Faults such as "isolated".
	Roles, Faults []string
	Replicas      []ReplicaPicture
	Choices       []Choice
}

// PartitionPicture is what the metadata says of a partition.
type PartitionPicture struct {
	// Leader is empty if there is none.
	Name, Leader  string
	Epoch         ids.LeaderEpoch
	ISR           []string
	MinISR        int
	HighWatermark ids.Offset
}

// ReplicaPicture is one node's copy of a partition.
type ReplicaPicture struct {
	Partition string
	// Role is "leader", "follower", or "old leader" for one that does not know that it has been replaced.
	// It is empty on a node that is down, unless the metadata still has that lead.
	Role  string
	InISR bool
	// Cells are consecutive offsets. The last is the log's end, and holds no record.
	Cells []Cell
}

// Cell is an offset of a replica.
type Cell struct {
	Offset ids.Offset
	// Text is empty where there is no record.
	Text  string
	Epoch ids.LeaderEpoch
	// Committed says that it lies below the replica's high watermark.
	Committed, AtHighWatermark bool
	// Pointers name the consumers that read here next, and the last stable offset. Only the leader has them.
	Pointers []string
}

// ClientPicture is a client, and the records that it has written or read.
type ClientPicture struct {
	Name, Kind string
	// Notes are a few words each, and Faults as for a node.
	Notes, Faults []string
	Records       []RecordPicture
	Choices       []Choice
}

// RecordPicture is one or more records, and a word for what has become of them.
type RecordPicture struct{ Text, State string }

// takePicture leaves the picture in the result. It comes after the last line, since asking for committed offsets takes time.
func (p *player) takePicture() {
	picture := &Picture{Time: p.world.Now(), Without: p.declared.without, Faulty: len(p.faults) > 0}
	p.result.Picture = picture
	for _, role := range p.clients {
		if c, ok := role.(interface{ picture() ClientPicture }); ok {
			shown := c.picture()
			for _, r := range shown.Records {
				if r.State == string(lost) {
					picture.Lost = append(picture.Lost, r.Text)
				}
			}
			shown.Faults, shown.Records = p.faultsOn(shown.Name), groupByState(shown.Records[max(len(shown.Records)-maxPictured, 0):])
			picture.Clients = append(picture.Clients, shown)
		}
	}
	for _, n := range p.nodes {
		picture.Nodes = append(picture.Nodes, p.pictureNode(n))
	}
	leaders := map[client.Partition][]Cell{}
	for _, topic := range p.topics {
		for _, name := range p.partitions(topic) {
			leaders[name] = picture.addPartition(name, p.snapshots[name])
		}
	}
	for _, role := range p.clients {
		drawer, ok := role.(positionDrawer)
		for i := 0; ok && i < len(p.topics); i++ {
			for name, r := range drawer.positionRows(p.topics[i]) {
				for offset := range r.cells {
					point(leaders[name], offset, r.label)
				}
			}
		}
	}
}

func groupByState(records []RecordPicture) (groups []RecordPicture) {
	for _, r := range records {
		if i := slices.IndexFunc(groups, func(g RecordPicture) bool { return g.State == r.State }); i >= 0 {
			groups[i].Text += " " + r.Text
		} else {
			groups = append(groups, r)
		}
	}
	return groups
}

func point(cells []Cell, offset ids.Offset, label string) {
	if i := slices.IndexFunc(cells, func(c Cell) bool { return c.Offset == offset }); i >= 0 && label != nobody {
		cells[i].Pointers = append(cells[i].Pointers, label)
	}
}

// addPartition gives each node its replica, and returns the cells of the best log.
func (picture *Picture) addPartition(name client.Partition, state *partitionSnapshot) (best []Cell) {
	bestLog := state.bestLog()
	partition := PartitionPicture{
		Name: name.String(), Epoch: state.LeaderEpoch, ISR: nodeNames(slices.Sorted(slices.Values(state.ISR))), MinISR: state.minISR, HighWatermark: bestLog.HighWatermark,
	}
	for _, id := range state.Replicas {
		log, n := state.logs[id], &picture.Nodes[id-1]
		replica := ReplicaPicture{Partition: partition.Name, Role: "follower", InISR: slices.Contains(state.ISR, id), Cells: log.pictureCells(max(bestLog.LogEndOffset-maxPictured, 0))}
		if id == state.Leader {
			replica.Role, partition.Leader = "leader", n.Name
		} else if log.leading {
			replica.Role = "old leader"
		} else if !log.up {
			replica.Role = ""
		}
		if n.Replicas = append(n.Replicas, replica); log == bestLog {
			best = replica.Cells
		}
	}
	if bestLog.LastStableOffset < bestLog.HighWatermark {
		point(best, bestLog.LastStableOffset, "last stable")
	}
	picture.Partitions = append(picture.Partitions, partition)
	return best
}

// pictureCells begins at first, so that replicas line up, unless this log is far shorter or longer than that.
func (l *replicaLog) pictureCells(first ids.Offset) (cells []Cell) {
	end := l.LogEndOffset
	if n := len(l.entries); n > 0 {
		end = max(end, l.entries[n-1].offset+1)
	}
	for offset := max(min(first, end), end-2*maxPictured); offset <= end; offset++ {
		e, _ := l.entryAt(offset)
		cells = append(cells, Cell{Offset: offset, Text: e.text, Epoch: e.batch.LeaderEpoch, Committed: offset < l.HighWatermark, AtHighWatermark: offset == l.HighWatermark})
	}
	return cells
}

func (s *sceneState) faultsOn(host string) (labels []string) {
	for _, f := range s.faults {
		if slices.Contains(f.hosts, host) && !slices.Contains(labels, string(f.kind)) {
			labels = append(labels, string(f.kind))
		}
	}
	return labels
}

func (s *sceneState) pictureNode(n *node) NodePicture {
	picture := NodePicture{Name: n.Name(), Up: n.Up(), Faults: s.faultsOn(n.Name())}
	if s.controller() == n.ID {
		picture.Roles = append(picture.Roles, "controller")
	}
	if s.coordinator("") == n.ID {
		picture.Roles = append(picture.Roles, "coordinator")
	}
	// Each choice keeps its place, or a second click would land on another. That of a fault in force heals it.
	healable := false
	offer := func(label string, possible bool, fault faultKind) {
		if s.suffers(n.ID, fault) {
			label, possible, healable = "Heal", true, true
		}
		choice := Choice{Label: label}
		if possible {
			choice.Line = strings.ToLower(label) + " " + n.Name()
		}
		picture.Choices = append(picture.Choices, choice)
	}
	offer(map[bool]string{true: "Crash", false: "Restart"}[n.Up()], true, "")
	offer("Unplug", n.Up(), "")
	offer("Stall", n.Up() && len(s.nodes) > 1, stalled)
	offer("Isolate", n.Up() && len(s.nodes) > 1, isolated)
	offer("Pause", n.Up(), paused)
	offer("Fill", n.Up(), diskFull)
	offer("Wipe", true, "")
	if len(picture.Faults) > 0 && !healable {
		offer("Heal", true, "")
	}
	return picture
}

// unusedRecord is the first of a to z, a2 to z2 and so on that the scene has not written.
func (s *sceneState) unusedRecord() string {
	const letters = 26
	for i := 0; ; i++ {
		text := string(rune('a' + i%letters))
		if i >= letters {
			text += fmt.Sprint(i/letters + 1)
		}
		if !slices.ContainsFunc(s.sent, func(b *sentBatch) bool { return slices.Contains(b.records, text) }) {
			return text
		}
	}
}

func (pr *producer) picture() ClientPicture {
	next := pr.unusedRecord()
	picture := ClientPicture{Name: pr.name, Kind: "producer", Notes: []string{"writes to " + pr.topic}, Choices: []Choice{{"Write " + next + " with acks=" + pr.acks, "write " + pr.name + " " + next}}}
	for _, s := range pr.sent {
		for i := 0; s.producer == pr && i < len(s.records); i++ {
			_, state := s.state()
			if s.succeeded() && s.Offset < 0 {
				state = "sent"
			} else if s.succeeded() && !s.survives(i) {
				state = lost
			}
			picture.Records = append(picture.Records, RecordPicture{s.records[i], string(state)})
		}
	}
	return picture
}

func pictureRecords(records []readRecord, state string) (all []RecordPicture) {
	for _, r := range records {
		all = append(all, RecordPicture{r.text, state})
	}
	return all
}

func (r *reader) picture() ClientPicture {
	return ClientPicture{
		Name: r.name, Kind: "consumer", Notes: []string{"reads " + r.topic}, Records: pictureRecords(r.received, "read"),
		Choices: []Choice{{"Read", "read " + r.name}, {"Rewind", "seek " + r.name + " 0"}},
	}
}

func (g *group) picture() ClientPicture {
	picture := ClientPicture{Name: g.name, Kind: "group", Notes: []string{"reads " + g.topic}}
	if name := g.unusedMemberName(); name != "" {
		picture.Choices = []Choice{{"Add a member", "join " + g.name + " " + name}}
	}
	return picture
}

// unusedMemberName gives "" once a scene has used them all.
func (s *sceneState) unusedMemberName() string {
	for _, name := range []string{"ann", "bob", "cat", "dan", "eve", "fay"} {
		if s.clientsByName[name] == nil && !slices.Contains(s.topics, name) {
			return name
		}
	}
	return ""
}

func (m *member) picture() ClientPicture {
	picture := ClientPicture{Name: m.name, Kind: "member of " + m.group.name, Notes: []string{"gone"}, Records: pictureRecords(m.received, "read")}
	if m.alive {
		picture.Notes, picture.Choices = []string{"has " + namePartitions(m.assignment())}, []Choice{{"Leave", "leave " + m.name}, {"Kill", "kill " + m.name}}
	}
	return picture
}

func (pr *processor) picture() ClientPicture {
	picture := ClientPicture{Name: pr.name, Kind: "processor", Notes: []string{"from " + pr.input + " to " + pr.output}, Choices: []Choice{{"Process one", "process " + pr.name + " 1"}}}
	if pr.position != nil {
		picture.Notes = append(picture.Notes, "in a transaction")
		picture.Choices = append(picture.Choices, Choice{"Commit", "commit " + pr.name}, Choice{"Abort", "abort " + pr.name})
	}
	return picture
}

func (wk *worker) picture() ClientPicture {
	return ClientPicture{
		Name: wk.name, Kind: "worker", Notes: []string{"reads " + wk.topic}, Choices: []Choice{{"Run", "run " + wk.name}},
		Records: append(pictureRecords(wk.effects, "handled"), pictureRecords(wk.deadLettered, "dead-lettered")...),
	}
}

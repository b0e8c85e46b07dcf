package learn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"quipu/core/base/ids"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

// A drawing has a label on the left of each row, and then a column for each offset.
// Offsets that do not fit in cellsWidth go in a further band below.
const (
	indent     = "     "
	labelWidth = maxNameLength + 2
	cellsWidth = width - len(indent) - labelWidth - len(" 999")
	// maxColumns is how many offsets are drawn, counting back from a log's end.
	maxColumns = 2 * maxRecords
)

// row is a line of a drawing.
type row struct {
	label string
	cells map[ids.Offset]string
	// isPointer says that the row has one cell, which may be wider than its column.
	isPointer bool
}

// pointerRow is a row that points at an offset.
func pointerRow(label string, offset ids.Offset, text string) row {
	return row{label: label, cells: map[ids.Offset]string{offset: strings.TrimSpace("^ " + text)}, isPointer: true}
}

// positionDrawer is a client whose position in a topic can be drawn under its log.
type positionDrawer interface {
	// positionRows gives a row for each partition of the topic in which it has one.
	positionRows(topic string) map[client.Partition]row
}

func parseShow(w *lineArgs) action {
	topic := w.name(aTopic)
	var details []string
	for w.more() {
		details = append(details, w.asChoice("show", w.next("a detail"), "epochs", "sequences", "batches", "segments"))
	}
	return func(p *player) {
		p.narrateAllChanges()
		positions := map[client.Partition][]row{}
		for _, role := range p.clients {
			if b, ok := role.(positionDrawer); ok {
				for name, r := range b.positionRows(topic) {
					positions[name] = append(positions[name], r)
				}
			}
		}
		for _, name := range p.partitions(topic) {
			p.drawPartition(&p.transcript, name, details, positions[name])
			state := p.snapshots[name]
			if entries := state.bestLog().entries; len(entries) > 0 && state.retentionMs >= 0 && p.world.Wall()-entries[0].batch.MaxTimestamp > state.retentionMs {
				p.setFact(overdue)
			}
		}
	}
}

func (s *sceneState) drawPartition(out *transcript, name client.Partition, details []string, positions []row) {
	state, kind := s.snapshots[name], Drawing
	best := state.bestLog()
	rows, end := []row{{label: name.String(), cells: map[ids.Offset]string{}}}, best.LogEndOffset
	for _, id := range slices.Sorted(slices.Values(state.Replicas)) {
		log := state.logs[id]
		rows, end = append(rows, row{label: s.replicaLabel(state, id), cells: log.cells(details)}), max(end, log.LogEndOffset)
	}
	for _, detail := range details {
		if cells := best.detailCells(detail); len(cells) > 0 {
			rows, kind = append(rows, row{label: detail, cells: cells}), Table
		}
	}
	if best.LogStartOffset > 0 {
		rows = append(rows, pointerRow("log start", best.LogStartOffset, ""))
	}
	if best.LastStableOffset < best.HighWatermark {
		rows = append(rows, pointerRow("last stable", best.LastStableOffset, ""))
	}
	if len(state.Replicas) > 1 || best.HighWatermark < best.LogEndOffset {
		rows = append(rows, pointerRow("high watermark", best.HighWatermark, ""))
	}
	first := max(end-maxColumns, 0)
	for offset := first; offset <= end; offset++ {
		rows[0].cells[offset] = fmt.Sprint(" ", offset)
	}
	for rows = append(rows, positions...); first <= end; {
		first = out.drawBand(kind, rows, first, end)
	}
	if len(state.Replicas) > 1 {
		isr := nodeNames(slices.Sorted(slices.Values(state.ISR)))
		out.row(kind, fmt.Sprintf("%s%s%s (minimum %d)", indent, pad("ISR", labelWidth), cmp.Or(strings.Join(isr, " "), "empty"), state.minISR))
	}
}

func (s *sceneState) replicaLabel(state *partitionSnapshot, id ids.Node) string {
	switch {
	case !state.logs[id].up:
		return cluster.HostName(id) + " down"
	case len(s.nodes) == 1:
		return "log"
	case id == state.Leader:
		return cluster.HostName(id) + " leader"
	case state.logs[id].leading:
		return cluster.HostName(id) + " old leader"
	}
	return cluster.HostName(id) + " follower"
}

// cells draws a record below the replica's high watermark as [a], any other as
// (a), and an offset whose record has been removed as a dot.
func (l *replicaLog) cells(details []string) map[ids.Offset]string {
	cells := map[ids.Offset]string{}
	for offset := max(l.HighWatermark-maxColumns, 0); offset < l.HighWatermark && l.up; offset++ {
		cells[offset] = " ."
	}
	for _, e := range l.entries {
		text := e.text
		if slices.Contains(details, "epochs") {
			text += fmt.Sprint("@", e.batch.LeaderEpoch)
		}
		switch {
		case e.offset >= l.HighWatermark:
			text = "(" + text + ")"
		case !e.batch.Control():
			text = "[" + text + "]"
		}
		cells[e.offset] = text
	}
	return cells
}

func (l *replicaLog) detailCells(name string) map[ids.Offset]string {
	cells := map[ids.Offset]string{}
	for i, e := range l.entries {
		switch {
		case name == "sequences" && e.batch.BaseSequence >= 0:
			cells[e.offset] = fmt.Sprint("#", e.batch.BaseSequence+int32(e.offset-e.batch.BaseOffset))
		case name == "sequences":
			cells[e.offset] = " -"
		case name == "batches" && (i == 0 || l.entries[i-1].batch != e.batch):
			cells[e.offset] = fmt.Sprintf("|%dB", e.batch.Size)
		}
	}
	for _, base := range l.segments {
		if name == "segments" {
			cells[base] = "|--"
		}
	}
	for offset := max(l.LogStartOffset, l.LogEndOffset-maxColumns); name == "segments" && offset < l.LogEndOffset; offset++ {
		if cells[offset] == "" {
			cells[offset] = "---"
		}
	}
	return cells
}

// drawBand draws as many offsets from first on as fit, and gives the one after them.
func (p *transcript) drawBand(kind PassageKind, rows []row, first, end ids.Offset) (next ids.Offset) {
	var widths []int
	next = first
	for total := 0; next <= end; next++ {
		widest := 0
		for _, r := range rows {
			if !r.isPointer {
				widest = max(widest, uniseg.StringWidth(r.cells[next]))
			}
		}
		// The column of the log's end holds no record, and gets no band to itself.
		if total += widest + 1; total > cellsWidth && next > first && next < end {
			break
		}
		widths = append(widths, widest+1)
	}
	p.block("drawing", false)
	for _, r := range rows {
		text := ""
		for i, columns := range widths {
			cell := r.cells[first+ids.Offset(i)]
			if r.label == "segments" && strings.HasSuffix(cell, "--") {
				cell += strings.Repeat("-", max(columns-len(cell), 0))
			}
			// A pointer's text that would pass the transcript's edge goes before it.
			if note, points := strings.CutPrefix(cell, "^ "); points && r.isPointer && len(indent)+labelWidth+len(text+cell) > width && len(note) < len(text) {
				text, cell = text[len(note)+1:], note+" ^"
			}
			text += pad(cell, columns)
		}
		if !r.isPointer || strings.TrimSpace(text) != "" {
			p.row(kind, indent+pad(r.label+" ", labelWidth)+text)
		}
	}
	return next
}

// lagPointer points at an offset, and says how far it is from the high watermark.
func (s *sceneState) lagPointer(label, note string, name client.Partition, offset int64) row {
	log := s.snapshots[name].bestLog()
	return pointerRow(label, min(ids.Offset(offset), log.LogEndOffset), fmt.Sprint(note, "lag ", max(int64(log.HighWatermark)-offset, 0)))
}

// committedOffsetRows fetches a group's committed offsets, for a drawing.
func (p *player) committedOffsetRows(label, group, topic string) map[client.Partition]row {
	var offsets []client.CommittedOffset
	p.operator.runOnTask(func() { offsets, _ = p.operator.fetchCommittedOffsets(group, topic, false) }) // With no answer there is nothing to draw.
	places := map[client.Partition]row{}
	for _, o := range offsets {
		places[o.Partition] = p.lagPointer(label, "committed, ", o.Partition, max(o.Offset, 0))
	}
	return places
}

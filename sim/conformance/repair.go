package conformance

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"quipu/core/base/ids"
	"quipu/core/storage/offline"
	batchformat "quipu/core/storage/record"
	"quipu/invariants/disklog"
	"quipu/sim/cluster"
)

// repairTest damages a stopped node's log in one known way. The code of "quipu log verify" must name just the batches that
// are lost, and after that of "quipu log repair" the node must serve all others at their offsets.
type repairTest struct {
	*diskTest
	// lost has the base offsets of the batches that the damage takes.
	lost map[int64]bool
	// changed has the damaged bytes of each file that repair has to copy first.
	changed map[string][]byte
	// harmless says that verify is to report something, though nothing is lost.
	harmless, lostCheckpoint bool
	// mayHaveGaps says that the log has been repaired before. A wrong length that leads to a later batch then passes for a gap.
	mayHaveGaps bool
}

func testRepair(t *tester) {
	d := newDiskTest(t, nil, map[string]string{"segment.bytes": oneOf(t, "400", "400", "700", "100000")})
	d.createTopic("another", 2, []int32{1}, nil)
	d.conn(1).mustSucceed(produceRequest(12, -1, []write{{target: target{topic: "another", index: 1}, encoded: d.newBatch(0).encode()}}))
	for round := range 2 {
		m := &repairTest{diskTest: d, mayHaveGaps: round > 0, lost: map[int64]bool{}, changed: map[string][]byte{}}
		for range d.between(6, 12) {
			d.write(40)
		}
		if d.chance(3) { // The last batches are then only in the write-ahead log.
			d.Sleep(time.Second / 4) // for their recovery point to be synced
			d.disk.PowerOffKeepingOnlySynced()
			d.n.PowerOff()
			d.closeConns()
			m.verify()
			m.replay()
		} else {
			d.stopNode(d.n)
		}
		oneOf(t, m.flipBit, m.flipBit, m.flipBit, m.flipHeader, m.flipHeader, m.cutShort, m.loseSegment, m.spoilSnapshot, m.loseCheckpoint, func() {})()
		m.verify()
		m.repair()
		d.batches = slices.DeleteFunc(d.batches, func(b *batch) bool { return m.lost[b.base] })
		m.lost, m.harmless, m.lostCheckpoint = nil, false, false
		m.verify()
		d.startNode(d.n)
		d.settle()
		d.write(0)
		d.expectBatches()
	}
}

// drawBatch draws one of the batches with records, and gives its file and its place there.
func (m *repairTest) drawBatch() (file disklog.Segment, position, size int, base int64) {
	base = oneOf(m.tester, append(m.batches, m.batches[len(m.batches)-1])...).base
	for _, s := range m.files() {
		for at, b := range disklog.Batches(s.Bytes) {
			if int64(b.BaseOffset) == base {
				return s, at, b.Size, base
			}
		}
	}
	m.fail(PromiseDisk, "no segment of the stopped node has the batch at offset %d", base)
	return
}

func (m *repairTest) flip(name string, position int) {
	m.n.Storage.FlipBit(m.pathOf(name), position)
	m.changed[m.pathOf(name)] = slices.Clone(m.n.Storage.File(m.pathOf(name)))
}

// flipBit damages one or two batches where their CRCs cover them.
func (m *repairTest) flipBit() {
	files, places := []string{}, []int{}
	for range oneOf(m.tester, 1, 1, 2) {
		if file, at, size, base := m.drawBatch(); !m.lost[base] {
			m.lost[base], files, places = true, append(files, file.Name), append(places, at+int(m.between(atRecords, int64(size-1))))
		}
	}
	for i, name := range files {
		m.flip(name, places[i])
	}
}

// flipHeader damages a batch's length or its format, so that the next has to be searched for.
func (m *repairTest) flipHeader() {
	file, at, _, base := m.drawBatch()
	m.lost[base] = true
	places := []int{atLength + 1, atMagic}
	if !m.mayHaveGaps {
		places = append(places, atLength+3)
	}
	m.flip(file.Name, at+oneOf(m.tester, places...))
}

func (m *repairTest) loseFrom(file disklog.Segment, position int) {
	for at, b := range disklog.Batches(file.Bytes) {
		if at >= position && slices.ContainsFunc(m.batches, func(kept *batch) bool { return kept.base == int64(b.BaseOffset) }) {
			m.lost[int64(b.BaseOffset)] = true
		}
	}
}

func (m *repairTest) cutShort() {
	file, at, size, _ := m.drawBatch()
	m.loseFrom(file, at)
	m.disk.Truncate(m.pathOf(file.Name), at+oneOf(m.tester, 0, 10, size-1))
}

func (m *repairTest) loseSegment() {
	if file, _, _, _ := m.drawBatch(); file.BaseOffset > 0 {
		m.loseFrom(file, 0)
		m.disk.Remove(m.pathOf(file.Name))
	}
}

func (m *repairTest) spoilSnapshot() {
	file, _, _, _ := m.drawBatch()
	if name := strings.TrimSuffix(file.Name, ".log") + ".snapshot"; len(m.n.Storage.File(m.pathOf(name))) > 0 {
		m.flip(name, m.Rand().IntN(len(m.n.Storage.File(m.pathOf(name)))))
		m.harmless = true
	}
}

func (m *repairTest) loseCheckpoint() {
	for _, name := range []string{cluster.LogsFolder + "/checkpoint", cluster.LogsFolder + "/checkpoint.copy", "logs-checkpoint"} {
		m.n.Storage.FlipBit(name, len(m.n.Storage.File(name))-1)
	}
	m.lostCheckpoint = true
}

// inspect finds the log, from the data folder, the folder of logs or its own.
func (m *repairTest) inspect(from string) (*offline.Inventory, *offline.Log) {
	inventory, err := offline.Inspect(m.disk.Mount(nil), from)
	var topics []string
	for i := 0; err == nil && i < len(inventory.Logs); i++ {
		topics = append(topics, inventory.Logs[i].Topic)
	}
	want := []string{"another", diskTopic}
	if from == m.n.Storage.Folder(m.id) {
		want = want[1:]
	}
	if !slices.Equal(topics, want) || inventory.WriteAheadErr != nil || (inventory.CheckpointErr != nil) != m.lostCheckpoint {
		m.fail(PromiseDisk, "the tools find the logs %v in %s, and should find %v: %v %+v", topics, from, want, err, inventory)
	}
	return inventory, inventory.Logs[len(want)-1]
}

func (m *repairTest) replay() {
	inventory, _ := m.inspect(".")
	if err := inventory.ReplayWriteAheadLog(m.Wall()); err != nil {
		m.fail(PromiseDisk, "a repair cannot replay the write-ahead log: %v", err)
	}
}

func (m *repairTest) verify() {
	_, log := m.inspect(oneOf(m.tester, ".", cluster.LogsFolder, cmp.Or(m.n.Storage.Folder(m.id), ".")))
	before, sound := m.disk.Version(), map[int64]bool{}
	findings, err := log.Walk(func(b *batchformat.Batch, _ string, _ int64) error {
		sound[int64(b.BaseOffset)] = b.Count > 0
		return nil
	})
	if m.expectFindings("verify", findings, err); m.disk.Version() != before || m.disk.OpenFiles() > 0 {
		m.fail(PromiseDisk, "verify changes the disk, or leaves some of it open: %v", m.disk.OpenPaths())
	}
	for _, b := range m.batches {
		if sound[b.base] == m.lost[b.base] {
			m.fail(PromiseDisk, "verify reads the batch at offset %d: %t, and the lost ones are %v", b.base, sound[b.base], m.lost)
		}
	}
}

func (m *repairTest) expectFindings(tool string, findings []offline.Finding, err error) {
	wrong := err != nil || len(findings) > 0 != (len(m.lost) > 0 || m.harmless) || slices.ContainsFunc(findings, func(f offline.Finding) bool { return f.TornTail })
	for _, b := range m.batches {
		named := slices.ContainsFunc(findings, func(f offline.Finding) bool {
			return f.Offset <= ids.Offset(b.base) && ids.Offset(b.next) <= f.NextOffset
		})
		wrong = wrong || named != m.lost[b.base]
	}
	if wrong {
		m.fail(PromiseDisk, "%s finds %+v %v, and the batches at %v are lost. A snapshot is spoiled: %t", tool, findings, err, slices.Sorted(maps.Keys(m.lost)), m.harmless)
	}
}

func (m *repairTest) repair() {
	inventory, _ := m.inspect(".")
	for _, log := range inventory.Logs {
		findings, copies, err := inventory.Repair(log, m.Wall())
		if log.Topic != diskTopic {
			continue
		}
		m.expectFindings("repair", findings, err)
		for _, name := range sortedKeys(m.changed) {
			if !slices.ContainsFunc(copies, func(copied string) bool {
				durable, _ := m.disk.Durable(copied)
				return strings.HasPrefix(copied, name+".damaged.") && bytes.Equal(durable, m.changed[name])
			}) {
				m.fail(PromiseDisk, "repair has made the copies %v, and none keeps the damaged %s", copies, name)
			}
		}
	}
	if inventory.CheckpointErr != nil {
		if err := inventory.Save(); err != nil {
			m.fail(PromiseDisk, "repair cannot make the checkpoint anew: %v", err)
		}
	}
	m.disk.PowerOffKeepingOnlySynced()
}

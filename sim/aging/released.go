package aging

import (
	"embed"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/assert"
	"quipu/core/base/feature"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/fault"
	"quipu/sim/world"
)

// released has the data folders that the first release's own binary wrote: one after a clean stop, and one
// after a kill. They are copies of those in fuzz/upgrade, whose facts say what is in them.
//
//go:embed all:released/stopped all:released/killed
var released embed.FS

// releasedAt is just after those folders were written.
var releasedAt = time.Date(2026, time.December, 31, 12, 25, 40, 0, time.UTC)

// The producers in those folders.
var (
	releasedIdempotent = client.Identity{ID: 7}
	releasedOpen       = client.Identity{ID: 3011}
)

// upgrade is a lone node that starts on a folder of the first release.
type upgrade struct {
	*session
	node   *cluster.Node
	folder fs.FS
	// faults is how many more times the node is to be killed, or to lose power.
	faults int
}

// StartUpgrade adds a node to an empty world, and starts it on one of the first release's folders, "stopped"
// or "killed". It is struck at random file operations, at first perhaps under max.feature.level=1 and then
// while the level rises. All that the release stored must be there throughout, and be fit for use.
func StartUpgrade(w *world.World, folder string, without []string, report func(*invariants.Violation)) *world.Task {
	nodeSettings, _ := settings.NewNode(map[string]string{ // These are valid.
		"log.cleaner.backoff.ms": "3600000", "log.retention.check.interval.ms": "200", "offsets.retention.check.interval.ms": "200",
		"metadata.log.max.entries.between.snapshots": strconv.Itoa(1 + w.Rand(host).IntN(30)),
	})
	c, _ := cluster.New(w, cluster.Config{Nodes: 1, Voters: 1, Settings: nodeSettings, Without: without}) // The run has checked the names.
	return w.Go(host, func(task *world.Task) {
		u := &upgrade{session: newSession(task, c, client.Options{}, report), node: c.Nodes[0]}
		u.folder, _ = fs.Sub(released, path.Join("released", folder))
		u.clockAheadMs = releasedAt.UnixMilli() - w.Wall()
		u.node.ShiftWall(time.Duration(u.clockAheadMs) * time.Millisecond)
		u.copyFolder()
		end := u.node.Crash
		if u.chance(2) {
			u.node.Settings.MaxFeatureLevel = int(feature.Initial)
			u.restart(end)
			u.find()
			u.requireLevel(feature.Initial)
			u.node.Settings.MaxFeatureLevel = int(feature.Highest)
			end = oneOf(u.session, u.node.Crash, u.goBackToRelease)
		}
		u.restart(end)
		u.Close()
		u.Client = newSession(task, c, client.Options{}, report).Client // The release's files have its leader epochs, which may be lower.
		u.find()
		u.requireLevel(feature.Highest)
		u.use()
	})
}

// goBackToRelease leaves the folder as if the first release had run in it once more, which it may until the
// level rises. All the files that it knows are then its own again, and those that it does not are out of date.
func (u *upgrade) goBackToRelease() {
	u.node.Crash()
	for _, folder := range u.node.Disk().Folders(cluster.LogsFolder) {
		u.node.Disk().Remove(path.Join(cluster.LogsFolder, folder))
	}
	u.copyFolder()
}

func (u *upgrade) copyFolder() {
	disk := u.node.Disk().Mount(nil)
	err := fs.WalkDir(u.folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			if err := disk.MakeFolder(name); err != nil && !errors.Is(err, env.ErrExist) {
				return err
			}
			return disk.SyncFolder(path.Dir(name))
		}
		content, err := fs.ReadFile(u.folder, name)
		u.node.Disk().Remove(name)
		writeFile(u.node, path.Dir(name), entry.Name(), 0, content)
		return err
	})
	if err != nil {
		assert.Failf("a released folder can be copied: %v", err)
	}
}

// restart ends the process and starts another, with up to three faults to come.
func (u *upgrade) restart(end func()) {
	u.faults = u.Rand().IntN(4)
	u.World().After(0, func() { u.strike(end) })
	u.Sleep(pollInterval)
}

// strike ends the process, if there is one, and starts the next.
func (u *upgrade) strike(end func()) {
	if !u.node.Up() && u.node.Broker() != nil { // It is about to start.
		return
	}
	end()
	u.World().After(time.Millisecond, func() {
		u.World().Tracef(u.node.Name(), "starts")
		u.node.Start(cluster.Hooks{OnExit: func(err error) {
			u.report(invariants.Broken(fault.PromiseStaysUp, "a node on a folder of the first release exits: %v", err))
		}})
		if u.faults > 0 {
			u.faults--
			next := oneOf(u.session, u.node.Crash, u.node.PowerOff, u.node.PowerOff)
			u.node.Disk().AtOperation(1+u.Rand().IntN(oneOf(u.session, 40, 200, 500)), func() { u.strike(next) })
		}
	})
}

func (u *upgrade) requireLevel(want feature.Level) {
	u.retry("ApiVersions", func() error {
		answer, err := u.RequestAny(&kmsg.ApiVersionsRequest{ClientSoftwareName: host, ClientSoftwareVersion: "1", NodeID: -1})
		if err != nil {
			return err
		}
		level := feature.Initial
		for _, f := range answer.(*kmsg.ApiVersionsResponse).FinalizedFeatures {
			if f.Name == feature.Name {
				level = feature.Level(f.MaxVersionLevel)
			}
		}
		if u.require(level <= want, "the node allows feature level %d, and the cluster is at %d", want, level); level < want {
			return notYet("feature level " + strconv.Itoa(int(level)))
		}
		return nil
	})
}

// partition finds a partition of the release's.
func (u *upgrade) partition(topic string, index int) client.Partition {
	u.retry("finding "+topic, func() error { return u.Metadata.Refresh(topic) })
	return client.Partition{Topic: topic, Index: int32(index)}
}

// find checks what the release stored, and changes nothing.
func (u *upgrade) find() {
	logs, _ := fs.Glob(u.folder, "logs/[a-z]*-*-*")
	for _, folder := range logs {
		u.findBatches(folder)
	}
	for _, group := range []string{"traditional", "modern"} {
		got := u.fetchOffsets(group, u.partition(group, 0))[0]
		u.require(got.Offset == 2 && got.Metadata == "a note", `group %s committed offset 2 with "a note" under the first release, and is given %+v`, group, got)
	}
	for _, want := range [][2]string{{"committed", "CompleteCommit"}, {"aborted", "CompleteAbort"}, {"open", "Ongoing"}} {
		got := u.describeTransaction(want[0]).State
		u.require(got == want[1], "the first release left transactional id %q in the state %s, and it is in %q", want[0], want[1], got)
	}
	stable := u.listOffset(u.partition("payments", 0), client.LastStable)
	u.require(stable == 4, "the first release left a transaction open at offset 4 of payments-0, and the last stable offset is %d", stable)
	p, w := u.partition("idempotent", 0), &producer{Identity: releasedIdempotent}
	for want := range int64(3) {
		got := u.write(w, p, keyed("key", "a retry"))
		u.require(got == want, "the first release gave a batch offset %d of %v, and its retry gets %d", want, p, got)
	}
}

// findBatches requires a partition to serve the batches of its folder, from its start on.
func (u *upgrade) findBatches(folder string) {
	parts := strings.Split(path.Base(folder), "-")
	index, _ := strconv.Atoi(parts[1])
	p := u.partition(parts[0], index)
	var stored []disklog.Batch
	names, _ := fs.Glob(u.folder, folder+"/*.log")
	for _, name := range names {
		content, _ := fs.ReadFile(u.folder, name)
		for _, b := range disklog.Batches(content) {
			stored = append(stored, b)
		}
	}
	start, end := u.listOffset(p, client.Earliest), u.listOffset(p, client.Latest)
	wantStart := max(int64(stored[0].BaseOffset), releasedStarts[p.Topic])
	u.require(start == wantStart && end == int64(stored[len(stored)-1].NextOffset),
		"the first release left %v from offset %d to %d, and it now goes from %d to %d", p, wantStart, stored[len(stored)-1].NextOffset, start, end)
	served := map[int64]uint32{}
	for _, r := range u.read(p, start, end, false) {
		served[int64(r.Batch.BaseOffset)] = r.Batch.CRC
	}
	for _, b := range stored {
		const emptyBatchBytes = 61
		u.require(int64(b.NextOffset) <= start || b.Size == emptyBatchBytes || served[int64(b.BaseOffset)] == b.CRC, "the first release stored %v in %v, and it is not served", b, p)
	}
}

// releasedStarts has the log start offsets that DeleteRecords moved into a segment.
var releasedStarts = map[string]int64{"segments": 25}

// use carries on as the release's clients would, and checks the outcome after one more restart.
func (u *upgrade) use() {
	p := u.partition("idempotent", 0)
	_, err := u.send(p, u.produceRequest(&producer{Identity: releasedIdempotent, sequence: 4}, p, keyed("key", "skips one")), kerr.OutOfOrderSequenceNumber)
	u.require(err != nil, "sequence 3 comes next in %v, and 4 is taken", p)
	u.write(&producer{Identity: releasedIdempotent, sequence: 3}, p, keyed("key", "sequence 3"))
	id := u.newProducer().ID
	u.require(id > releasedOpen.ID, "the first release had come to producer id %d, and a new producer gets %d", releasedOpen.ID, id)
	u.endTransaction(&producer{Identity: releasedOpen, transactionalID: new("open")}, true)
	u.restart(u.node.Crash)
	u.awaitMarkers("open")
	u.requireCommitted(p, 2, []string{"sequence 2", "sequence 3"})
	payments := u.partition("payments", 0)
	u.requireCommitted(payments, 0, []string{"committed", "open", "behind the open one"})
	got := u.fetchOffsets("payers", payments)[0].Offset
	u.require(got == 1, "a transaction from the first release has committed offset 1 for group payers, which is given %d", got)
}

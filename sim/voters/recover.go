package voters

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/quorum"
	"quipu/core/cluster/recovery"
	"quipu/disk/simdisk"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

// disaster is the loss of a majority, and what the operator knows of the time before it.
type disaster struct {
	*stage
	survivors, lost []*cluster.Node
	// held is the highest high watermark that a survivor has had, by partition.
	held [partitions]int64
	// The rest are the highest numbers that the old cluster has given out.
	producerID    int64
	transactional client.Identity
	brokerEpoch   ids.BrokerEpoch
	leaderEpochs  map[ids.Partition]ids.LeaderEpoch
}

// recoverFromMinority loses most voters, perhaps long after the survivors last heard from them, and brings the cluster back.
func (s *stage) recoverFromMinority() {
	d := &disaster{stage: s, leaderEpochs: map[ids.Partition]ids.LeaderEpoch{}}
	s.start(s.cluster.Nodes...)
	s.settle()
	s.createTopic(len(s.cluster.Nodes))
	s.retry("committing an offset", func() error { return s.commit(s.Client) })
	s.retry("starting a transactional producer", d.initTransactions)
	s.underLoad(func() { s.Sleep(s.upTo(time.Second)) })
	s.settle()
	d.chooseSurvivors()
	d.strike()
	before := len(s.acknowledged)

	voter := d.runRecover()
	d.startSurvivors(voter)
	d.requireNewNumbers()
	s.requireWrite("writing on the survivors")
	if s.chance(2) {
		d.oldMembersReturn(voter)
	}
	d.replaceLostNodes(voter)
	s.kill(voter)
	s.requireWrite("writing without the recovered node")
	s.requireRecords(func(a acknowledged) bool {
		return slices.Index(s.acknowledged, a) >= before || a.offset < d.held[a.partition.Index]
	})
}

// chooseSurvivors picks a minority of the voters, a learner, or both.
func (d *disaster) chooseSurvivors() {
	voters := len(d.image().Voters)
	left := voters / 2
	for _, i := range d.Rand().Perm(len(d.cluster.Nodes)) {
		if n := d.cluster.Nodes[i]; (left > 0 || !n.IsVoter()) && (len(d.survivors) == 0 || !d.chance(3)) {
			if d.survivors = append(d.survivors, n); n.IsVoter() {
				left--
			}
		} else {
			d.lost = append(d.lost, n)
		}
	}
}

// strike stops the survivors one by one while the others go on giving out numbers, and then kills those.
func (d *disaster) strike() {
	for _, n := range d.survivors {
		d.noteNumbers()
		for _, r := range n.View().Replicas {
			if d.image().TopicByID(r.Partition.Topic).Name == topic {
				d.held[r.Partition.Index] = max(d.held[r.Partition.Index], int64(r.HighWatermark))
			}
		}
		if d.kill(n); d.chance(4) {
			continue
		}
		if d.chance(2) { // This raises broker and leader epochs, and takes a new block of producer ids.
			restarted := d.lost[d.Rand().IntN(len(d.lost))]
			d.kill(restarted)
			d.start(restarted)
		}
		for until := d.Now() + time.Second + d.upTo(2*time.Second); d.Now() < until; d.Sleep(5 * pollInterval) {
			// Any of these may fail, since a partition may have too few replicas left.
			if _, err := d.newProducerID(); err == nil {
				_, _ = d.write(newProducer(d.Client, time.Second)), d.initTransactions()
			}
		}
	}
	d.noteNumbers()
	d.kill(d.lost...)
}

func (d *disaster) noteNumbers() {
	image := d.image()
	if image == nil {
		return
	}
	d.brokerEpoch, d.producerID = max(d.brokerEpoch, image.LastBrokerEpoch), max(d.producerID, int64(image.NextProducerID)-1)
	for id, p := range image.Partitions {
		d.leaderEpochs[id] = max(d.leaderEpochs[id], p.LeaderEpoch)
	}
}

func (d *disaster) newProducerID() (int64, error) {
	answer, err := d.RequestAny(kmsg.NewPtrInitProducerIDRequest())
	if err != nil {
		return 0, err
	}
	response := answer.(*kmsg.InitProducerIDResponse)
	return response.ProducerID, kerr.ErrorForCode(response.ErrorCode)
}

// initTransactions gives a transactional id its next epoch.
func (d *disaster) initTransactions() error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = new("payments"), 60_000
	answer, err := d.Metadata.RequestCoordinator(client.TransactionCoordinator, *request.TransactionalID, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.InitProducerIDResponse)
	if err = kerr.ErrorForCode(response.ErrorCode); err != nil {
		d.Metadata.ForgetCoordinator(client.TransactionCoordinator, *request.TransactionalID)
		return err
	}
	d.transactional = client.Identity{ID: response.ProducerID, Epoch: response.ProducerEpoch}
	return nil
}

// runRecover runs the code of "quipu recover" until a run ends without a power cut, and gives the node that it has
// made the voter. The other survivors' folders are either given to it, or elsewhere.
func (d *disaster) runRecover() *cluster.Node {
	given, elsewhere := d.survivors, []ids.Node(nil)
	if d.chance(2) {
		given = given[:1]
		for _, n := range d.survivors[1:] {
			elsewhere = append(elsewhere, n.ID)
			n.Disk().Remove("meta")
		}
	}
	for cuts := d.Rand().IntN(4); ; cuts-- {
		var folders []*recovery.Folder
		for _, n := range given {
			folder, err := recovery.Read(n.Disk().Mount(nil), n.Name())
			d.require(err == nil, PromiseGoesOn, "recover cannot read a survivor's folder: %v", err)
			folders = append(folders, folder)
		}
		plan, err := recovery.NewPlan(folders, elsewhere, d.Wall())
		d.require(err == nil, PromiseGoesOn, "recover refuses a minority: %v", err)
		for _, o := range plan.Outcomes() {
			if o.Topic == topic && len(elsewhere) == 0 {
				d.require(o.Fate != recovery.Gone && o.Fate != recovery.Unknown, PromiseKeepsRecords, "every node has partition %d, and recover shows %+v", o.Index, o)
			}
		}
		if err = d.apply(plan, cuts > 0); err == nil && cuts <= 0 {
			d.tracef("has recovered the cluster from %s, with the survivors %v", plan.Folders[0].Name, plan.Survivors)
			return d.cluster.Node(plan.Folders[0].Node)
		}
		d.require(err == nil || errors.Is(err, simdisk.ErrCrashed), PromiseGoesOn, "recover fails: %v", err)
	}
}

func (d *disaster) apply(plan *recovery.Plan, cutPower bool) error {
	for _, folder := range plan.Folders {
		disk, applying := d.cluster.Node(folder.Node).Disk(), true
		if cutPower {
			disk.AtOperation(1+d.Rand().IntN(8), func() {
				if applying {
					disk.PowerOff()
				}
			})
		}
		_, err := plan.Apply(folder, disk.Mount(nil))
		if applying = false; err != nil {
			return err
		}
	}
	return nil
}

// startSurvivors starts the voter, which may lose power as it carries out the recovery, and a while later the others.
func (d *disaster) startSurvivors(voter *cluster.Node) {
	for range d.Rand().IntN(3) {
		starting := true
		voter.Disk().AtOperation(1+d.Rand().IntN(120), func() {
			if starting {
				voter.PowerOff()
			}
		})
		d.start(voter)
		d.Sleep(200 * time.Millisecond)
		starting = false
	}
	d.start(voter)
	d.Sleep(d.upTo(2 * time.Second))
	d.start(d.survivors...)
	d.reconnect()
	d.settle()
}

func (d *disaster) requireNewNumbers() {
	image := d.image()
	for _, n := range d.survivors {
		epoch := image.Node(n.ID).Epoch
		d.require(epoch > d.brokerEpoch, PromiseNewNumbers, "broker epoch %d was given out, and node %d now has %d", d.brokerEpoch, n.ID, epoch)
	}
	for id, p := range image.Partitions {
		d.require(p.LeaderEpoch > d.leaderEpochs[id], PromiseNewNumbers, "partition %d of %s has had leader epoch %d, and now has %d",
			id.Index, image.TopicByID(id.Topic).Name, d.leaderEpochs[id], p.LeaderEpoch)
	}
	var id int64
	d.retry("starting a producer", func() (err error) {
		id, err = d.newProducerID()
		return err
	})
	d.require(id > d.producerID, PromiseNewNumbers, "producer id %d was given out, and a new producer gets %d", d.producerID, id)
}

// oldMembersReturn starts the lost nodes as they were, which are a majority. They must stop, and must not start again
// when the recovered node is down and cannot tell them.
func (d *disaster) oldMembersReturn(voter *cluster.Node) {
	for _, voterRuns := range []bool{true, false} {
		if !voterRuns {
			d.kill(voter)
		}
		for _, n := range d.lost {
			d.refusals[n.ID] = nil
		}
		d.start(d.lost...)
		d.Sleep(2 * time.Second)
		for _, n := range d.lost {
			d.require(errors.Is(d.refusals[n.ID], quorum.ErrSuperseded), PromiseKeptOut, "node %d has its old folder, runs: %t, and has exited with %v", n.ID, n.Up(), d.refusals[n.ID])
			delete(d.refusals, n.ID)
		}
	}
	d.start(voter)
	d.settle()
}

// replaceLostNodes starts each with an empty folder or with only its logs, and promotes two nodes.
func (d *disaster) replaceLostNodes(voter *cluster.Node) {
	for _, n := range d.lost {
		if d.chance(2) {
			n.Disk().Wipe()
		} else {
			n.Disk().Remove("meta")
		}
		d.list(n, voter.ID)
	}
	d.start(d.lost...)
	d.reconnect()
	d.underLoad(func() {
		d.underFaults(func() {
			for _, n := range slices.DeleteFunc(slices.Clone(d.cluster.Nodes), func(n *cluster.Node) bool { return n == voter })[:2] {
				d.promote(n.ID)
			}
		})
		d.settle()
	})
	d.retry("the replication factors are not back", func() error {
		for _, p := range d.image().Partitions {
			if p.Reassignment != nil || len(p.Replicas) < 3 {
				return fmt.Errorf("a partition is %+v", *p)
			}
		}
		return nil
	})
	old := d.transactional
	d.retry("starting a transactional producer", d.initTransactions)
	d.require(d.transactional.ID > d.producerID || d.transactional.ID == old.ID && d.transactional.Epoch > old.Epoch, PromiseNewNumbers,
		"a transactional id has had the producer id and epoch %v, and now gets %v", old, d.transactional)
}

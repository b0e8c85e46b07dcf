package image

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// durableScenario is a scenario at feature.Durability.
func durableScenario(t failer, replicas int, settings map[string]string) *fixture {
	f := newFixture(t, replicas)
	f.FeatureLevel = feature.Durability
	f.partitionID.Topic = f.create(CreateTopic{Name: "orders", Assignment: [][]ids.Node{assignableNodes(f.Image)}, Settings: settings}).ID
	return f
}

// registerAfterCrash registers a node after a crash, with a folder that shows as much.
func (f *fixture) registerAfterCrash(node ids.Node, shows RegisterBroker) {
	shows.Node, shows.MaxLevel, shows.PreviousEpoch, shows.CleanShutdownEpoch = Node{ID: node}, feature.Durability, f.BrokerEpoch(node), ids.NoBrokerEpoch
	f.apply(Record{RegisterBroker: &shows})
}

var (
	sameFolder  = RegisterBroker{KnownIncarnations: []uint64{0}, HasLogs: true}
	emptyFolder = RegisterBroker{}
	olderFolder = RegisterBroker{KnownIncarnations: []uint64{7}, HasLogs: true}
)

// reportLog reports a log, given as the leader epoch of each offset.
func (f *fixture) reportLog(node ids.Node, state LogState, highWatermark ids.Offset, epochs ...ids.LeaderEpoch) {
	report := LogReport{Partition: f.partitionID, LeaderEpoch: f.partition().LeaderEpoch, LastEpoch: ids.NoEpoch, LogEndOffset: ids.Offset(len(epochs))}
	report.State, report.HighWatermark = state, highWatermark
	for offset, epoch := range epochs {
		if epoch != report.LastEpoch {
			report.LastEpoch, report.Epochs = epoch, append(report.Epochs, EpochStart{epoch, ids.Offset(offset)})
		}
	}
	f.submit(node, Record{ReportLogInfo: &ReportLogInfo{Reports: []LogReport{report}}})
}

func (f *fixture) expectLeader(leader ids.Node, possibleLoss bool) {
	f.t.Helper()
	if p := f.partition(); p.Leader != leader || (p.PossibleLossEpoch != ids.NoEpoch) != possibleLoss {
		f.t.Fatalf("want leader %d, possible loss: %t; got %+v", leader, possibleLoss, *p)
	}
}

func (f *fixture) expectLeaderless(phrases ...string) {
	f.t.Helper()
	f.expectLeader(ids.NoNode, false)
	for _, phrase := range phrases {
		if said := f.WhyLeaderless(f.partition()).Explain("orders"); !strings.Contains(said, phrase) {
			f.t.Fatalf("%q does not say %q", said, phrase)
		}
	}
}

func TestACrashedReplicaLeadsOnceTheRunningOnesAreHeard(t *testing.T) {
	for longest, epochs := range map[ids.Node][]ids.LeaderEpoch{2: {0, 0}, 3: {0, 0, 0}} {
		f := durableScenario(t, 3, nil)
		f.fence(3, 2, 1)
		f.registerAfterCrash(3, sameFolder)
		f.reportLog(3, LogSound, 0, epochs...)
		f.expectLeaderless("on node 1 or 2", "quipu topic elect orders --unclean")
		f.registerAfterCrash(2, sameFolder)
		f.expectLeaderless("under way")
		f.reportLog(2, LogSound, 0, 0, 0)
		f.expectLeader(longest, false)
	}
}

func TestACrashEndsEligibilityOnlyUnderWriteCaching(t *testing.T) {
	for possibleLoss, caching := range map[bool]ids.Topic{false: {0xff}, true: {1}} {
		f := durableScenario(t, 1, nil)
		f.registerAfterCrash(1, RegisterBroker{KnownIncarnations: []uint64{0}, WriteCachingTopics: []ids.Topic{caching}})
		f.expectLeader(1, possibleLoss)
	}
}

func TestAnElectionOfLastResortWaitsForTheReplicaThatLeftFirst(t *testing.T) {
	f := durableScenario(t, 3, nil)
	f.fence(3, 2, 1)
	f.registerAfterCrash(1, emptyFolder)
	f.registerAfterCrash(2, olderFolder)
	f.reportLog(1, LogSound, 0)
	f.reportLog(2, LogSound, 1, 0)
	f.expectLeaderless("last resort", "node 3")
	f.registerAfterCrash(3, sameFolder)
	f.reportLog(3, LogFailed, 0)
	f.expectLeaderless("damaged or cannot be opened on node 3")
	f.reportLog(3, LogSound, 0, 0, 0)
	f.expectLeader(3, true)
	if stale := f.partition().Stale; !slices.Equal(stale, nodes{2}) {
		t.Errorf("nodes %v must discard their logs", stale)
	}
}

func TestNoWinnerIsShortOfWhatADamagedReplicaHadCommitted(t *testing.T) {
	start := func() *fixture {
		f := durableScenario(t, 2, map[string]string{minISRSetting: "1"})
		f.fence(2)
		f.failReplica(1, true)
		f.unfence(2)
		f.reportLog(1, LogDamaged, 2, 0, 0)
		f.reportLog(2, LogSound, 1, 0)
		f.expectLeaderless("opened on node 1", "quipu log repair", "--unclean")
		return f
	}
	repaired := start()
	repaired.registerAfterCrash(1, sameFolder)
	repaired.reportLog(1, LogRepaired, 2, 0, 0)
	repaired.expectLeader(1, true)

	forced := start()
	forced.expectError(kerr.ErrorForCode(forced.submit(2, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{forced.partitionID}, Unclean: true}}).Codes[0]), nil)
	forced.expectLeader(2, true)
}

func TestAnUncleanElectionIsNotOfferedWhereNoReplicaCouldWinIt(t *testing.T) {
	f := durableScenario(t, 1, nil)
	f.failReplica(1, true)
	f.reportLog(1, LogDamaged, 2, 0, 0)
	if said := f.WhyLeaderless(f.partition()).Explain("orders"); !strings.Contains(said, "quipu log repair") || strings.Contains(said, "--unclean") {
		t.Error(said)
	}
}

func TestOnlyADeletionOrAReassignmentReleasesALog(t *testing.T) {
	f := durableScenario(t, 3, nil)
	f.expectError(f.reassign(1, 2), nil)
	stray := ids.Partition{Topic: ids.Topic{0xff}}
	got := []bool{f.Released(3, f.partitionID, "orders"), f.Released(4, f.partitionID, "orders")}
	f.submit(1, Record{DeleteTopic: &DeleteTopic{Topic: f.partitionID.Topic}})
	got = append(got, f.Released(1, f.partitionID, "orders"), f.Released(1, stray, "orders"))
	if want := []bool{true, false, true, false}; !slices.Equal(got, want) {
		t.Errorf("moved off, never held, deleted, and of the same name: got %v, want %v", got, want)
	}
}

// history plays leaders and followers against the image, with a leader epoch for each offset of each log.
type history struct {
	*fixture
	logs      map[ids.Node][]ids.LeaderEpoch
	committed []ids.LeaderEpoch
	// holders are the replicas that were in the ISR at the last commit, and have lost nothing since.
	holders []ids.Node
	// fetched are the followers that have cut their logs to fit the leader of epoch.
	fetched []ids.Node
	epoch   ids.LeaderEpoch
}

func (h *history) node(t *rapid.T) ids.Node {
	return rapid.SampledFrom(h.partition().Replicas).Draw(t, "node")
}

func (h *history) write(*rapid.T) {
	if p := h.partition(); p.Leader != ids.NoNode {
		h.logs[p.Leader] = append(slices.Clone(h.logs[p.Leader]), p.LeaderEpoch)
	}
}

func (h *history) fetch(t *rapid.T) {
	node, p := h.node(t), h.partition()
	if p.Leader == ids.NoNode || !h.Node(node).Available() {
		return
	}
	h.logs[node], h.fetched = h.logs[p.Leader], append(h.fetched, node)
	if !slices.Contains(p.ISR, node) {
		h.expectError(h.propose(p.Leader, h.proposal(append(slices.Clone(p.ISR), node)...)), nil)
	}
}

// commit takes all that the whole ISR has, which may be of earlier epochs only.
func (h *history) commit(*rapid.T) {
	p := h.partition()
	if p.Leader == ids.NoNode || len(p.ISR) < h.MinISR(h.partitionID) || len(without(p.ISR, append(h.fetched, p.Leader)...)) > 0 {
		return
	}
	reached := h.logs[p.Leader]
	for _, node := range p.ISR {
		reached = reached[:min(len(reached), len(h.logs[node]))]
	}
	h.committed, h.holders = reached, p.ISR
}

// loseTail is a power cut under write.caching. One of those that made the last commit stays whole.
func (h *history) loseTail(t *rapid.T) {
	node := h.node(t)
	if keep := rapid.IntRange(0, len(h.logs[node])).Draw(t, "keep"); len(without(h.holders, node)) > 0 {
		h.logs[node], h.holders = h.logs[node][:keep], without(h.holders, node)
	}
	h.registerAfterCrash(node, RegisterBroker{KnownIncarnations: []uint64{0}, WriteCachingTopics: []ids.Topic{h.partitionID.Topic}})
}

func (h *history) check(t *rapid.T) {
	p := h.partition()
	if p.LeaderEpoch != h.epoch {
		h.epoch, h.fetched = p.LeaderEpoch, nil
	}
	if log := h.logs[p.Leader]; p.Leader != ids.NoNode && !slices.Equal(log[:min(len(log), len(h.committed))], h.committed) {
		t.Fatalf("%v is committed, the logs are %v, and the partition is %+v", h.committed, h.logs, *p)
	}
}

func TestEveryLeaderHasAllThatWasCommittedWhileOneOfItsCopiesIsWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		minimum := rapid.SampledFrom([]string{"1", "2"}).Draw(t, "minimum")
		h := &history{fixture: durableScenario(t, 3, map[string]string{minISRSetting: minimum}), logs: map[ids.Node][]ids.LeaderEpoch{}}
		h.holders = h.partition().Replicas
		for range 10 {
			t.Repeat(map[string]func(*rapid.T){
				"": h.check, "write": h.write, "fetch": h.fetch, "fetch again": h.fetch, "commit": h.commit, "lose the tail": h.loseTail,
				"fence":  func(t *rapid.T) { h.fence(h.node(t)) },
				"return": func(t *rapid.T) { h.unfence(h.node(t)) },
				"crash":  func(t *rapid.T) { h.registerAfterCrash(h.node(t), sameFolder) },
				"report": func(*rapid.T) {
					for _, node := range h.partition().Replicas {
						h.reportLog(node, LogSound, 0, h.logs[node]...)
					}
				},
			})
		}
	})
}

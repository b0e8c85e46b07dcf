package workload

import (
	"math/rand/v2"
	"slices"
)

// The kinds of client, by the words for them in plan files. A client's name begins with its
// kind's word, and seeds its random choices, so to change a word changes the run of every seed.
const (
	// kindProducer and kindConsumer write and read the shared topics.
	kindProducer = "producer"
	kindConsumer = "consumer"
	// kindOffsetPoller asks for latest offsets, for the check of linearizability.
	kindOffsetPoller = "watcher"

	// kindGroupConsumer is a member of a consumer group.
	kindGroupConsumer = "member"
	// kindLagMonitor fetches a group's committed offsets from outside it.
	kindLagMonitor = "auditor"
	// kindOffsetClient commits, fetches and deletes offsets in a group without members.
	kindOffsetClient = "keeper"

	// kindGroupFuzzer and kindTransactionFuzzer send a coordinator any request, valid or not.
	kindGroupFuzzer       = "group-fuzzer"
	kindTransactionFuzzer = "txn-fuzzer"
	// kindWorkerFuzzer drives a worker's state machine without a cluster.
	kindWorkerFuzzer = "worker-fuzzer"

	// kindBank runs Jepsen's bank workload: transactions that move money between accounts.
	kindBank = "teller"
	// kindProcessor consumes, transforms and produces, exactly once.
	kindProcessor = "processor"
	// kindWorker consumes with retries and dead letters, and kindReplayer replays those.
	kindWorker   = "handler"
	kindReplayer = "replayer"

	// kindShareConsumer is a member of a share group, and kindScheduler writes delayed records for it.
	kindShareConsumer = "sharer"
	kindScheduler     = "scheduler"
	// kindImporter copies a topic with its offsets, and kindEarlyProducer writes to the copy before its cutover.
	kindImporter      = "importer"
	kindEarlyProducer = "early-producer"
	// kindAdmin grows, configures, deletes and creates topics.
	kindAdmin = "admin"
	// kindInspector sends the requests of Kafka's command-line tools.
	kindInspector = "inspector"
	// kindReassigner reassigns partitions, and calls elections.
	kindReassigner = "mover"
	// kindPromoter promotes and demotes nodes.
	kindPromoter = "promoter"
	// kindConfig sets the configs that Quipu accepts and ignores.
	kindConfig = "tuner"
	// kindQuota sets the quotas of other clients.
	kindQuota = "quota-setter"
	// kindACL grants, revokes and tries passwords and ACLs.
	kindACL = "warden"
	// kindToken logs in with tokens, and re-authenticates.
	kindToken = "bearer"
)

// kind is how the clients of one kind are generated and run.
type kind struct {
	name string
	// generate adds some clients of the kind to a plan, or none, and any topics that only they use.
	generate func(r *rand.Rand, plan *Plan)
	// run is the client's program. It returns soon after [Run.Finish].
	run func(*process)
}

// kinds is in the order in which clients are added to a plan. Another order gives every seed another run.
var kinds = []kind{
	{kindAdmin, generateAdmins, runAdmin},
	{kindConsumer, generateConsumers, runConsumer},
	{kindWorker, generateWorkers, runWorker},
	{kindReplayer, addedElsewhere, runReplayer}, // by generateWorkers
	{kindGroupConsumer, generateGroups, runGroupConsumer},
	{kindLagMonitor, addedElsewhere, runLagMonitor}, // by generateGroups
	{kindOffsetClient, generateOffsetClients, runOffsetClient},
	{kindInspector, generateInspectors, runInspector},
	{kindReassigner, addedElsewhere, runReassigner}, // by AddReassigner, since what it may do depends on the faults
	{kindPromoter, addedElsewhere, runPromoter},     // by AddPromoter, likewise
	{kindProcessor, generatePipeline, runProcessor},
	{kindProducer, generateProducers, runProducer},
	{kindBank, generateBankClients, runBankClient},
	{kindConfig, generateConfigClient, runConfigClient},
	{kindACL, addedElsewhere, runACLClient},           // by AddACLClient, since it needs nodes that authenticate
	{kindGroupFuzzer, addedElsewhere, runGroupFuzzer}, // by AddFuzzers
	{kindTransactionFuzzer, addedElsewhere, runTransactionFuzzer},
	{kindWorkerFuzzer, addedElsewhere, runWorkerFuzzer}, // by AddWorkerFuzzer
	{kindOffsetPoller, generateOffsetPollers, runOffsetPoller},
	{kindScheduler, addedElsewhere, runScheduler}, // both by AddQueue, since they need a feature level
	{kindShareConsumer, addedElsewhere, runShareConsumer},
	{kindQuota, addedElsewhere, runQuotaClient}, // by AddQuotas
	{kindImporter, addedElsewhere, runImporter}, // both by AddMirror
	{kindEarlyProducer, addedElsewhere, runEarlyProducer},
	{kindToken, addedElsewhere, runTokenClient}, // by AddTokenClient
}

func addedElsewhere(*rand.Rand, *Plan) {}

func kindNamed(name string) (kind, bool) {
	i := slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })
	return kinds[max(i, 0)], i >= 0
}

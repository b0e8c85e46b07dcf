package docs_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"quipu/core/api/audit"
	"quipu/core/api/clientquota"
	"quipu/core/api/fetch"
	"quipu/core/api/importer"
	"quipu/core/api/produce"
	"quipu/core/api/sharefetch"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/quota"
	"quipu/core/protocol/wire"
	"quipu/core/share/inflight"
	"quipu/core/share/sharepartition"
	"quipu/core/storage/decompress"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/net/jwks"
	"quipu/net/tcp"
)

func TestTheLimitsPageHasTheCodesNumbers(t *testing.T) {
	page, err := os.ReadFile("limits.md")
	if err != nil {
		t.Fatal(err)
	}
	node, port := settings.Default(), tcp.DefaultLimits()
	mebibytes := func(bytes int) string { return fmt.Sprint(bytes>>20, " MiB") }
	for what, limit := range map[string]any{
		"Clients of a node":                   node.MaxConnections,
		"Silence in the middle of a request":  fmt.Sprint(port.HalfRead.Seconds(), " s"),
		"Requests being read or served":       mebibytes(node.QueuedRequestBytes),
		"What those decode to":                mebibytes(port.DecodedBytes),
		"A wait for either memory":            fmt.Sprint(port.MemoryWait.Seconds(), " s"),
		"One connection's requests":           mebibytes(port.ConnectionBytes),
		"All clients' unread replies":         mebibytes(port.ReplyBytes),
		"A batch":                             mebibytes(record.MaxDecompressedBytes),
		"Records in a Fetch reply":            mebibytes(node.FetchMaxBytes),
		"Items in a request's lists":          wire.MaxParts,
		"A request's names":                   mebibytes(wire.MaxNamedBytes),
		"The batches of one Produce":          mebibytes(produce.MaxRequestDecompressedBytes),
		"Batches in one request of an":        importer.MaxBatches,
		"Batches being":                       decompress.Concurrency,
		"Batches put in":                      mebibytes(produce.MaxRecompressedBytes),
		"Memory for a node's ids":             mebibytes(int(node.TransactionCoordinatorBytes)),
		"Fetch sessions":                      node.MaxFetchSessions,
		"Producer ids in a partition":         producerstate.MaxProducers,
		"Voters":                              image.MaxVoters,
		"Partitions in a cluster":             image.MaxPartitions,
		"Partitions in a topic":               image.MaxTopicPartitions,
		"Faults named in the settings":        settings.MaxProblems,
		"A setting's value":                   settings.MaxValueBytes,
		"Subscriptions of a group together":   mebibytes(membership.MaxGroupBytes),
		"A group's id":                        membership.MaxIDBytes,
		"One commit, as stored":               mebibytes(grouprecord.MaxWriteBytes),
		"Users in a cluster":                  image.MaxUsers,
		"Users in a cluster; ACLs":            image.MaxACLs,
		"A user's name":                       auth.MaxUserBytes,
		"An ACL's principal, or its resource": auth.MaxNameBytes,
		"Members of a share group":            node.ShareMaxSize,
		"Share sessions":                      sharefetch.MaxSessionPartitions,
		"Pairs of a share group":              sharepartition.MaxPartitions,
		"Records that wait in one":            node.SharePartitionMaxWaiting,
		"Records that wait on a node":         node.ShareMaxWaiting,
		"Stretches of":                        sharepartition.MaxPages,
		"Dead letters that wait":              inflight.MaxLetters,
		"Entities with quotas":                quota.MaxEntities,
		"A name in a quota":                   quota.MaxNameBytes,
		"Users and client ids that":           clientquota.MaxBuckets,
		"Redirects to followers":              fetch.MaxRedirects,
		"A token; a key set":                  fmt.Sprint(auth.MaxTokenBytes>>10, " KiB; ", mebibytes(jwks.MaxSetBytes)),
		"Fetches of a key set":                jwks.MaxWaiting,
		"A change's request":                  mebibytes(audit.MaxDescriptionBytes),
		"Open segments":                       segment.MaxOpenFiles,
	} {
		_, rest, _ := strings.Cut(string(page), "\n| "+what)
		cells := append(strings.SplitN(rest, "|", 3), "")
		if !regexp.MustCompile(fmt.Sprintf(`\b%v\b`, limit)).MatchString(strings.ReplaceAll(cells[1], ",", "")) {
			t.Errorf("limits.md gives %q as%s, and the code as %v", what, cells[1], limit)
		}
	}
}

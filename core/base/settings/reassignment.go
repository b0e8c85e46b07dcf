package settings

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Cordon names the setting that keeps new replicas off a node.
const Cordon = "cordoned.log.dirs"

// errCordonScope: every node must know who is cordoned, and knows only what is in the metadata.
var errCordonScope = fmt.Errorf("%s can only be set on one running node, as `quipu node drain` does", Cordon)

// maxReplicaListBytes is Kafka's limit on a value. It holds about 4,000 replicas.
const maxReplicaListBytes = math.MaxInt16

// everyReplica stands for all of a topic's replicas.
const everyReplica = "*"

// ReplicaList names some of a topic's replicas, each as PARTITION:NODE.
type ReplicaList map[string]bool

// Has reports whether the list names a node's replica of a partition.
func (l ReplicaList) Has(partition, node int32) bool {
	return len(l) > 0 && (l[everyReplica] || l[fmt.Sprintf("%d:%d", partition, node)])
}

func (l *ReplicaList) set(value string) {
	for _, item := range Items(value) {
		if *l == nil {
			*l = ReplicaList{}
		}
		(*l)[item] = true
	}
}

var replicaLists = Values{List, "a list of PARTITION:NODE, or *", func(text string) (string, bool) {
	items := Items(text)
	if len(items) == 1 && items[0] == everyReplica {
		return everyReplica, true
	}
	for i, item := range items {
		before, after, _ := strings.Cut(item, ":")
		partition, errBefore := strconv.ParseUint(before, 10, 31)
		node, errAfter := strconv.ParseUint(after, 10, 31)
		if errBefore != nil || errAfter != nil {
			return text, false
		}
		items[i] = fmt.Sprintf("%d:%d", partition, node)
	}
	return strings.Join(items, ","), true
}}

// maxBytes bounds the setting's value.
func (s *Setting) maxBytes() int {
	if s.Values.Description == replicaLists.Description {
		return maxReplicaListBytes
	}
	if strings.HasSuffix(s.Name, mappingRules) {
		return maxMappingRulesBytes
	}
	return MaxValueBytes
}

package group_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/group/catalog"
)

func TestUncommittedPartitionsExistAndAreListedOnce(t *testing.T) {
	topics, id := catalog.New(), ids.Topic{1}
	topics.Put(catalog.Topic{ID: id, Name: "t", Partitions: 4})
	summary := group.Summary{
		Offsets: []group.Offset{{Partition: ids.Partition{Topic: id, Index: 1}}},
		Members: []group.Member{
			{Assigned: map[string][]int32{"t": {3, 1, 3, 4, -1}, "deleted": {0}}},
			{Assigned: map[string][]int32{"t": {0, 3}}},
		},
	}
	summary.FindUncommitted(topics.ByName)
	if diff := cmp.Diff([]ids.Partition{{Topic: id, Index: 0}, {Topic: id, Index: 3}}, summary.Uncommitted); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

package admin_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

// A node of an earlier release stops at a metadata record that it does not know.
func TestAQuotaWaitsForItsFeatureLevel(t *testing.T) {
	c := rig.Start(t, 1, "max.feature.level=2").Dial(1)
	got := rig.Ask[*kmsg.AlterClientQuotasResponse](c, 1, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user"}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 1000}},
	}}}).Entries[0]
	if got.ErrorCode != kerr.UnsupportedVersion.Code || !strings.Contains(*got.ErrorMessage, "node 1") {
		t.Errorf("the answer is %+v", got)
	}
	if listed := rig.Ask[*kmsg.DescribeClientQuotasResponse](c, 1, &kmsg.DescribeClientQuotasRequest{}).Entries; len(listed) > 0 {
		t.Errorf("the quotas are %+v", listed)
	}
}

package errorcodes_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/errorcodes"
)

func TestAnErrorCodeIsJudgedByItsAPIAndVersion(t *testing.T) {
	produced := func(version int16) kmsg.Response {
		return &kmsg.ProduceResponse{Version: version, Topics: []kmsg.ProduceResponseTopic{{
			Partitions: []kmsg.ProduceResponseTopicPartition{{}, {ErrorCode: kerr.KafkaStorageError.Code}},
		}}}
	}
	loading := kerr.CoordinatorLoadInProgress.Code
	for response, expected := range map[kmsg.Response]bool{
		&kmsg.JoinGroupResponse{ErrorCode: loading}: true,
		&kmsg.SyncGroupResponse{ErrorCode: loading}: false,
		&kmsg.SyncGroupResponse{ErrorCode: 30_000}:  false,
		&kmsg.VoteResponse{}:                        false,
		produced(4):                                 true,
		produced(3):                                 false,
	} {
		if err := errorcodes.Check(response); (err == nil) != expected {
			t.Errorf("%T %+v: %v", response, response, err)
		}
	}
}

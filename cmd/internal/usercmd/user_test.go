package usercmd

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// broker holds one user's mechanisms, and refuses a request that changes more than perRequest of them.
type broker struct {
	perRequest, requests int
	mechanisms           map[kadm.ScramMechanism]bool
}

func (b *broker) AlterUserSCRAMs(_ context.Context, remove []kadm.DeleteSCRAM, set []kadm.UpsertSCRAM) (kadm.AlteredUserSCRAMs, error) {
	if b.requests++; len(remove)+len(set) > b.perRequest {
		return kadm.AlteredUserSCRAMs{"bob": {Err: kerr.DuplicateResource}}, nil
	}
	for _, one := range remove {
		delete(b.mechanisms, one.Mechanism)
	}
	for _, one := range set {
		b.mechanisms[one.Mechanism] = true
	}
	return kadm.AlteredUserSCRAMs{"bob": {}}, nil
}

func TestMechanismsChangeTogetherUnlessTheBrokerTakesOneAtATime(t *testing.T) {
	for perRequest, requests := range map[int]int{1: 6, 2: 2} {
		b := &broker{perRequest: perRequest, mechanisms: map[kadm.ScramMechanism]bool{}}
		err := alter(t.Context(), b, "bob", nil, []kadm.UpsertSCRAM{{Mechanism: kadm.ScramSha256}, {Mechanism: kadm.ScramSha512}})
		if err != nil || len(b.mechanisms) != 2 {
			t.Errorf("at %d a request, the user has %v: %v", perRequest, b.mechanisms, err)
		}
		err = alter(t.Context(), b, "bob", []kadm.DeleteSCRAM{{Mechanism: kadm.ScramSha256}, {Mechanism: kadm.ScramSha512}}, nil)
		if err != nil || len(b.mechanisms) != 0 || b.requests != requests {
			t.Errorf("at %d a request, the deleted user has %v after %d requests: %v", perRequest, b.mechanisms, b.requests, err)
		}
	}
}

package budget

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/env"
)

func TestANegativeAccountStopsTheNode(t *testing.T) {
	defer func() {
		if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "broken invariant") {
			t.Errorf("got %s", got)
		}
	}()
	account := NewMemory(env.Env{}, 100).NewAccount()
	account.Set(-1)
}

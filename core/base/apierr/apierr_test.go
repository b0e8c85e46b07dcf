package apierr

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
)

func TestEveryErrorHasACode(t *testing.T) {
	wrapped := fmt.Errorf("making a topic: %w", New(kerr.InvalidConfig, "no"))
	got := []int16{Code(nil), Code(kerr.CorruptMessage), Code(wrapped), Code(errors.New("other"))}
	if diff := cmp.Diff([]int16{0, 2, 40, -1}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAMessageFitsTheWire(t *testing.T) {
	if got := Message(New(kerr.InvalidConfig, "%s", strings.Repeat("é", 40000))); len(*got) > maxMessageBytes+3 {
		t.Errorf("%d bytes", len(*got))
	}
}

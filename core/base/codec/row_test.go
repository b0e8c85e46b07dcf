package codec

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

type olderRow struct{ Count int32 }

func (o *olderRow) Fields(row *Row) { Int(row, &o.Count) }

type newerRow struct {
	Count  int32
	Serial uint64
	Flag   bool
	ID     [3]byte
	Name   string
	Raw    []byte
	Maybe  *olderRow
	Items  []olderRow
}

func (n *newerRow) Fields(row *Row) {
	Int(row, &n.Count)
	Int(row, &n.Serial)
	Bool(row, &n.Flag)
	Array(row, n.ID[:])
	Bytes(row, &n.Name)
	Bytes(row, &n.Raw)
	Optional(row, &n.Maybe)
	List(row, &n.Items)
}

func packed(v Packed) []byte {
	var buffer bytes.Buffer
	MarshalTo(&buffer, v)
	return buffer.Bytes()
}

func TestARowComesBackAsItWasSentAndNoPartOfOneDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.Make[newerRow]().Draw(t, "row")
		whole := packed(&sent)
		if _, err := UnmarshalFirst(whole[:rapid.IntRange(0, len(whole)-1).Draw(t, "cut")], new(newerRow)); err == nil {
			t.Error("a row that was cut off was taken")
		}
		var got newerRow
		input := append(whole, "after"...)
		rest, err := UnmarshalFirst(input, &got)
		if err != nil || string(rest) != "after" {
			t.Fatalf("got %q after the row, and error %v", rest, err)
		}
		clear(input)
		if diff := cmp.Diff(sent, got, cmpopts.EquateEmpty()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestRowsOfTwoReleasesReadEachOther(t *testing.T) {
	var older olderRow
	if rest, err := UnmarshalFirst(packed(&newerRow{Count: 7, Name: "new"}), &older); err != nil || len(rest) > 0 || older.Count != 7 {
		t.Errorf("the older reader got %+v, rest %q, error %v", older, rest, err)
	}
	var newer newerRow
	if _, err := UnmarshalFirst(packed(&older), &newer); err != nil || !cmp.Equal(newerRow{Count: 7}, newer) {
		t.Errorf("the newer reader got %+v, error %v", newer, err)
	}
}

func TestADamagedRowClaimsNoMoreMemoryThanItsLength(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		input := packed(new(rapid.Make[newerRow]().Draw(t, "row")))
		input[rapid.IntRange(0, len(input)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		var got newerRow
		_, _ = UnmarshalFirst(input, &got)
		if claimed := len(got.Items) + len(got.Name) + len(got.Raw); claimed > len(input) {
			t.Errorf("%d bytes became %d items", len(input), claimed)
		}
	})
}

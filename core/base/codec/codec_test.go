package codec

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

type older struct {
	Name string `cbor:"1,keyasint"`
}

type newer struct {
	Name   string         `cbor:"1,keyasint"`
	Counts map[string]int `cbor:"2,keyasint"`
}

func TestAnOlderReaderSkipsNewFields(t *testing.T) {
	var got older
	if err := DecodeWithCRC(EncodeWithCRC(newer{Name: "not UTF-8: \xff", Counts: map[string]int{"a": 1}}), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(older{Name: "not UTF-8: \xff"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestMapOrderNeverReachesTheBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := newer{Counts: rapid.MapOf(rapid.String(), rapid.Int()).Draw(t, "counts")}
		if diff := cmp.Diff(Marshal(v), Marshal(v)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAnyFlippedBitFailsTheCRC(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		encoded := EncodeWithCRC(older{Name: rapid.String().Draw(t, "name")})
		encoded[rapid.IntRange(0, len(encoded)-1).Draw(t, "byte")] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if err := DecodeWithCRC(encoded, new(older)); !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
	})
}

package processcmd

import (
	"strings"
	"testing"
)

var badLines = map[string]string{
	`hello`: "invalid character", `[1]`: "an answer cannot be a JSON array", `{}`: `no "id"`, `null`: `no "id"`, `{"id":"1"}`: "cannot be a JSON string",
	`{"id":1} {"id":2}`: "something follows", `{"id":1,"eror":"x"}`: "unknown field", `{"id":1,"permanent":true}`: `no "error"`,
	`{"id":1,"key":"k"}`: `no "value"`, `{"id":1,"value":7}`: "want a string", "{\"id\":1,\"value\":\"\xff\"}": "not UTF-8",
}

func TestABadLineIsRefusedWithItsFault(t *testing.T) {
	for line, fault := range badLines {
		if _, err := parseAnswer([]byte(line)); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("%s gives %v, and should say %q", line, err, fault)
		}
	}
}

func TestANullValueIsATombstoneAndAnEmptyErrorAFailure(t *testing.T) {
	if a, err := parseAnswer([]byte(`{"id":1,"value":null,"key":null}`)); err != nil || a.output == nil || a.output.Value != nil || !a.hasKey {
		t.Errorf("a tombstone gives %+v and %v", a, err)
	}
	if a, err := parseAnswer([]byte(`{"id":1,"error":""}`)); err != nil || a.failure == nil {
		t.Errorf("an empty error gives %+v and %v", a, err)
	}
}

func FuzzParseAnswer(f *testing.F) {
	for line := range badLines {
		f.Add([]byte(line))
	}
	f.Add([]byte(`{"id":1,"error":"x","value":"y"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if a, err := parseAnswer(line); err == nil && a.failure != nil && a.output != nil {
			t.Errorf("%q is a failure with an output", line)
		}
	})
}

package processcmd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/node/worker"
)

// requestLine is what --stream writes for an attempt: the record as `quipu consume --json` has it, and two more fields.
func requestLine(id int64, m *worker.Message) []byte {
	line, _ := json.Marshal(struct { // it has only numbers and strings
		ID      int64 `json:"id"`
		Attempt int   `json:"attempt"`
		*client.Record
	}{id, m.Attempt, client.NewRecord(m.Record)})
	return append(line, '\n')
}

// An answer is a line from the command.
type answer struct {
	id int64
	// failure is nil if the attempt succeeded.
	failure error
	// output is nil if there is none. Its key and headers count only if the line has them.
	output             *kgo.Record
	hasKey, hasHeaders bool
}

// parseAnswer refuses a field that it does not know, since a misspelt "error" would otherwise pass for success.
func parseAnswer(line []byte) (answer, error) {
	var fields struct {
		ID                  *int64
		Error               *string
		Permanent           bool
		Key, Value, Headers json.RawMessage
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&fields); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return answer{}, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(mismatch.Field, "an answer"), mismatch.Value)
		}
		return answer{}, err
	}
	switch _, err := decoder.Token(); {
	case !errors.Is(err, io.EOF):
		return answer{}, errors.New("something follows the JSON object")
	case !utf8.Valid(line):
		return answer{}, errors.New(`it is not UTF-8: give such bytes as {"base64": "..."}`)
	case fields.ID == nil:
		return answer{}, errors.New(`it has no "id"`)
	case fields.Permanent && fields.Error == nil:
		return answer{}, errors.New(`it has "permanent" but no "error"`)
	case fields.Value == nil && (fields.Key != nil || fields.Headers != nil):
		return answer{}, errors.New(`it has an output's "key" or "headers" but no "value"`)
	}
	a := answer{id: *fields.ID, hasKey: fields.Key != nil, hasHeaders: fields.Headers != nil}
	if fields.Error != nil {
		if a.failure = errors.New(cmp.Or(*fields.Error, "the command gave no reason")); fields.Permanent {
			a.failure = worker.Permanent(a.failure)
		}
		return a, nil
	}
	if fields.Value == nil {
		return a, nil
	}
	var record client.Record
	err := json.Unmarshal(line, &record)
	if err == nil {
		a.output, err = record.Content()
	}
	return a, err
}

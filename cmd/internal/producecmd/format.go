package producecmd

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

// A format says how a line becomes a record.
type format struct {
	json       bool
	separator  []byte // between key and value; empty if lines have no key
	key        []byte // for every record, unless it is nil
	undated    bool   // a line's own timestamp is left out
	tombstones bool   // an empty value is null
	skipBlank  bool
	headers    []kgo.RecordHeader // for every record
}

// parse returns the line's record, or nil if the line is blank and to be skipped.
// It always is where lines have a structure, since a blank one cannot have it.
func (f *format) parse(line []byte) (*kgo.Record, error) {
	keyed := len(f.separator) > 0
	key, value, separated := f.key, line, false
	if keyed {
		key, value, separated = bytes.Cut(line, f.separator)
	}
	if (f.skipBlank || f.json || keyed && !separated) && len(bytes.TrimSpace(line)) == 0 {
		return nil, nil
	}
	if f.json {
		return f.parseJSON(line)
	}
	if keyed && !separated {
		return nil, fmt.Errorf("there is no %q to end the key", f.separator)
	}
	if f.tombstones && len(value) == 0 {
		value = nil
	}
	return &kgo.Record{Partition: anyPartition, Key: key, Value: value, Headers: f.headers}, nil
}

// A jsonLine is a record as `consume --json` or `dlq show --json` prints it.
type jsonLine struct {
	client.Record
	Failure    json.RawMessage `json:"failure"` // the headers say the same
	Replayed   bool            `json:"replayed"`
	HandedOver bool            `json:"handed_over"`
}

// escapes finds a surrogate pair, else half of one, else any other escape, so that \\ starts none.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f])|\\.`)

// hasLoneSurrogate finds what encoding/json would replace with U+FFFD, without an error.
func hasLoneSurrogate(line []byte) bool {
	if !bytes.Contains(line, []byte(`\ud`)) && !bytes.Contains(line, []byte(`\uD`)) {
		return false
	}
	for {
		found := escapes.FindSubmatchIndex(line)
		if found == nil || found[2] >= 0 {
			return found != nil
		}
		line = line[found[1]:]
	}
}

func (f *format) parseJSON(line []byte) (*kgo.Record, error) {
	// A value that is left out must not pass for null, which deletes a key.
	type absent struct{}
	parsed := jsonLine{Record: client.Record{Partition: anyPartition, Value: absent{}}}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&parsed)
	switch {
	case err != nil:
	case !utf8.Valid(line):
		err = errors.New("it is not UTF-8")
	case hasLoneSurrogate(line):
		err = errors.New(`it has half of a surrogate pair, which is no character: write such bytes as {"base64": "..."}`)
	case len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0:
		err = errors.New("more follows the first object")
	case parsed.Value == absent{}:
		err = errors.New("it has no value")
	}
	if err != nil {
		return nil, fmt.Errorf(`not a record such as {"key": "k", "value": "v"}: %w`, err)
	}
	if parsed.Replayed {
		return nil, errors.New("this dead letter has been replayed, and a copy would wait to be replayed again: leave such letters out with `quipu dlq show --waiting`")
	}
	if f.undated {
		parsed.Timestamp = nil
	}
	record, err := parsed.Content()
	if err != nil {
		return nil, err
	}
	record.Partition, record.Headers = max(parsed.Partition, anyPartition), append(record.Headers, f.headers...)
	return record, nil
}

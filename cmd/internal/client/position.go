package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/net/timetext"
)

// A Position is a place in each partition of a topic: the earliest offset (the
// zero value), the latest, a given offset, or a time. It is a flag's value.
type Position struct {
	text   string
	kind   positionKind
	offset int64
	time   time.Time
}

type positionKind int

const (
	atEarliest positionKind = iota
	atLatest
	atOffset
	atTime
)

// Set reads earliest, latest, an offset, a time, or how long ago (15m, 2h, 7d).
func (p *Position) Set(text string) error {
	text = strings.TrimSpace(text)
	*p = Position{text: text}
	if offset, err := strconv.ParseInt(text, 10, 64); err == nil && offset >= 0 {
		p.kind, p.offset = atOffset, offset
	} else if at, ok := timetext.ParseTime(text, time.Now()); ok {
		p.kind, p.time = atTime, at
	} else if strings.EqualFold(text, "latest") {
		p.kind = atLatest
	} else if !strings.EqualFold(text, "earliest") {
		return errors.New("want earliest, latest, an offset (42), a time (2026-01-31T09:30:00Z, 2026-01-31) or how long ago (15m, 2h, 7d)")
	}
	return nil
}

// String returns the position as it was written.
func (p *Position) String() string { return p.text }

// Type names the flag's value in the help.
func (*Position) Type() string { return "POSITION" }

// Offset returns the offset, if the position was given as one.
func (p *Position) Offset() (int64, bool) { return p.offset, p.kind == atOffset }

// Time returns the time, if the position was given as one.
func (p *Position) Time() (time.Time, bool) { return p.time, p.kind == atTime }

// Resolve returns the position's offset in each partition that has a span. One
// that lies outside a span becomes its nearest end.
func (p *Position) Resolve(ctx context.Context, client *kgo.Client, topic string, spans map[int32]Span) (map[int32]int64, error) {
	var timed map[int32]int64
	if p.kind == atTime {
		var err error
		// Negative times are the protocol's codes for other questions.
		timed, err = listOffsets(ctx, client, topic, slices.Sorted(maps.Keys(spans)), max(p.time.UnixMilli(), 0), false)
		if err != nil {
			return nil, fmt.Errorf("looking up %s: %w", p.text, err)
		}
	}
	offsets := make(map[int32]int64, len(spans))
	for partition, span := range spans {
		wanted := p.offset
		if found, ok := timed[partition]; ok && found >= 0 {
			wanted = found
		} else if p.kind == atLatest || p.kind == atTime {
			wanted = span.End
		}
		offsets[partition] = min(max(wanted, span.Start), span.End)
	}
	return offsets, nil
}

// TimeAdvice says how to write an offset that looks like a Unix time, or else is empty.
func TimeAdvice(offset int64) string {
	if at := time.UnixMilli(offset); at.Year() > 2001 && at.Year() < 2200 {
		return "if that is a time in milliseconds, write it as " + at.UTC().Format(time.RFC3339Nano)
	}
	// Far fewer digits, so only the years that someone could mean: 2000000000 is just a large offset.
	if at := time.Unix(offset, 0); offset < time.Now().AddDate(1, 0, 0).Unix() && at.Year() > 2010 {
		return "if that is a time in seconds, write it as " + at.UTC().Format(time.RFC3339)
	}
	return ""
}

package consumecmd

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/filter"
)

// search is the flags that pick records by what is in them, and the filter made of them.
type search struct {
	key, text   string
	byTimestamp bool
	filter      filter.Filter
}

func (s *search) register(flags *pflag.FlagSet) {
	flags.StringVar(&s.key, "key", "", "print only the records whose whole key is `KEY`")
	flags.StringVar(&s.text, "text", "", "print only the records that have this `TEXT`, in any case, in their key, value or headers")
	flags.BoolVar(&s.byTimestamp, "by-timestamp", false, "hold each record's own timestamp to the times in --from and --until")
}

func (s *search) takes(r *kgo.Record) bool {
	return filter.Match(&s.filter, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers)
}

// makeFilter checks the flags of a search, and fills in its filter.
func (c *consume) makeFilter(flags *pflag.FlagSet) error {
	s := &c.search
	if flags.Changed("key") {
		s.filter.SetKey(s.key)
	}
	if s.text != "" {
		s.filter.SetText(s.text)
	} else if flags.Changed("text") {
		return errors.New("--text cannot be empty")
	}
	if s.byTimestamp {
		from, fromTime := c.from.Time()
		until, untilTime := c.until.Time()
		if !fromTime && !untilTime {
			return errors.New("--by-timestamp needs a time in --from or --until")
		}
		if fromTime {
			s.filter.From = time.UnixMilli(max(from.UnixMilli(), 0))
		}
		if untilTime { // an earlier record may lie at any later offset
			s.filter.Until, c.until, c.exitAtEnd = time.UnixMilli(max(until.UnixMilli(), 0)), client.Position{}, true
		}
	}
	if c.group != "" && !s.filter.TakesAll() {
		return errors.New("a group would commit past the records that a search leaves out, and never get them: drop --group to search")
	}
	return nil
}

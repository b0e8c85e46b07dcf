package quotas

import (
	"testing"
	"time"
)

func TestAClientThatGetsTooMuchOrIsNotToldIsFound(t *testing.T) {
	const s = time.Second
	first := Exchange{RecordBytes: 3000, ThrottleTime: 2 * s}
	for name, c := range map[string]struct {
		next Exchange
		want string
	}{
		"it is made to wait":      {Exchange{Answered: 2 * s, RecordBytes: 1000, ThrottleTime: s}, ""},
		"it is given nothing":     {Exchange{Answered: s}, ""},
		"it is served too soon":   {Exchange{Answered: s, RecordBytes: 1, ThrottleTime: 2 * s}, PromiseRate},
		"it is told too little":   {Exchange{Answered: 2 * s, RecordBytes: 1000, ThrottleTime: s / 2}, PromiseTold},
		"it uses what it saved":   {Exchange{Sent: 60 * s, Answered: 60 * s, RecordBytes: 1000}, ""},
		"it saves beyond a burst": {Exchange{Sent: 60 * s, Answered: 60 * s, RecordBytes: 2000}, PromiseTold},
	} {
		client, got := Client{Rate: 1000, Burst: s}, ""
		if v := client.Judge(first); v != nil {
			t.Fatal(v)
		}
		if v := client.Judge(c.next); v != nil {
			got = v.Promise
		}
		if got != c.want {
			t.Errorf("%s: the broken promise is %q, want %q", name, got, c.want)
		}
	}
}

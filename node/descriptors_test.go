package node

import "testing"

func TestTheSharesOfOpenFilesFitTheLimit(t *testing.T) {
	for limit := minOpenFiles; limit < 1<<21; limit += 1 + limit/50 {
		s := divideOpenFileLimit(limit, 20_000)
		if reservedDescriptors+s.clients+2*s.peers+s.http+s.files > limit || s.files < limit/8 || s.clients < limit/8 && s.clients < 20_000 {
			t.Errorf("%d open files are shared as %+v", limit, s)
		}
	}
	if s := divideOpenFileLimit(1024, 20_000); s != (fileLimits{limit: 1024, clients: 768, peers: 42, http: 16, files: 132}) {
		t.Errorf("1,024 open files are shared as %+v, and docs/limits.md says otherwise", s)
	}
}

func TestTheRemedyForTooManyClientsIsWhatBinds(t *testing.T) {
	for maxConnections, want := range map[int]string{10: "raise max.connections", 20_000: "raise ulimit -n, or LimitNOFILE"} {
		if got := divideOpenFileLimit(128, maxConnections).connectionsRemedy(maxConnections); got != want {
			t.Errorf("with max.connections=%d: got %q, want %q", maxConnections, got, want)
		}
	}
}

package node

import "testing"

func TestTheSharesOfOpenFilesFitTheLimit(t *testing.T) {
	for limit := leastOpenFiles; limit < 1<<21; limit += 1 + limit/50 {
		s := shareDescriptors(limit, 20_000)
		if ownDescriptors+s.clients+2*s.peers+s.http+s.files > limit || s.files < limit/8 || s.clients < limit/8 && s.clients < 20_000 {
			t.Errorf("%d open files are shared as %+v", limit, s)
		}
	}
	if s := shareDescriptors(1024, 20_000); s != (descriptorShares{limit: 1024, clients: 768, peers: 42, http: 16, files: 132}) {
		t.Errorf("1,024 open files are shared as %+v, and docs/limits.md says otherwise", s)
	}
}

func TestTheRemedyForTooManyClientsIsWhatBinds(t *testing.T) {
	for maxConnections, want := range map[int]string{10: "raise max.connections", 20_000: "raise ulimit -n, or LimitNOFILE"} {
		if got := shareDescriptors(128, maxConnections).remedy(maxConnections); got != want {
			t.Errorf("with max.connections=%d: got %q, want %q", maxConnections, got, want)
		}
	}
}

package node

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"quipu/core/base/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// during runs a lone node for as long as use takes.
func during(t *testing.T, data string, use func(context.Context, *kgo.Client)) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	used := false
	err := Run(ctx, Config{Data: data, Listen: "127.0.0.1:0", Ready: func(address string) {
		defer stop()
		client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(20*time.Millisecond))
		if err != nil {
			t.Error(err)
			return
		}
		defer client.Close()
		use(ctx, client)
		used = true
	}})
	if err != nil || !used {
		t.Fatalf("the node ended with %v; it was used: %t", err, used)
	}
}

func TestANodeRunsTwiceInOneProcessAndKeepsItsRecords(t *testing.T) {
	data := t.TempDir()
	during(t, data, func(ctx context.Context, client *kgo.Client) {
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: "kept", Value: []byte("knot")}).FirstErr(); err != nil {
			t.Error(err)
		}
	})
	during(t, data, func(ctx context.Context, client *kgo.Client) {
		client.AddConsumeTopics("kept")
		fetches := client.PollFetches(ctx)
		if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "knot" {
			t.Errorf("read %v, %v", records, fetches.Err())
		}
	})
}

func TestANodeCanBeStoppedAtAnyMomentOfItsStart(t *testing.T) {
	data := t.TempDir()
	for delay := time.Duration(0); delay < 50*time.Millisecond; delay = 2*delay + 50*time.Microsecond {
		ctx, stop := context.WithTimeout(t.Context(), delay)
		if err := Run(ctx, Config{Data: data, Listen: "127.0.0.1:0"}); err != nil {
			t.Errorf("stopped after %v: %v", delay, err)
		}
		stop()
	}
}

func TestWhatClientsAndPeersAreTold(t *testing.T) {
	voters := map[int32]string{1: "one.test:9093"}
	for _, c := range []struct {
		config       Config
		client, peer string // $C and $P are the ports that the node got
	}{
		{Config{Listen: "127.0.0.1:0"}, "127.0.0.1:$C", ""},
		{Config{Listen: "0.0.0.0:0"}, ":$C", ""},
		{Config{Listen: ":0", Advertise: "outside.test:19092"}, "outside.test:19092", ""},
		{Config{Listen: "0.0.0.0:0", ID: 1, PeerListen: "0.0.0.0:0", Voters: voters}, "one.test:$C", "one.test:9093"},
		{Config{Listen: "127.0.0.1:0", ID: 1, PeerListen: "127.0.0.1:0", Voters: voters}, "127.0.0.1:$C", "one.test:9093"},
		{Config{Listen: "0.0.0.0:0", ID: 2, PeerListen: "127.0.0.1:0", Voters: voters}, "127.0.0.1:$C", "127.0.0.1:$P"},
		{Config{Listen: ":0", Advertise: "two.test:1", ID: 2, PeerListen: ":0", Voters: voters}, "two.test:1", "two.test:$P"},
		{Config{Listen: ":0", Advertise: "two.test:1", ID: 2, PeerListen: ":0", PeerAdvertise: "inside.test:2", Voters: voters}, "two.test:1", "inside.test:2"},
		{Config{ID: 2, PeerListen: ":0", PeerAdvertise: "inside.test:2", Voters: voters, Settings: map[string]string{"listeners": "PLAINTEXT://:0"}}, "inside.test:$C", "inside.test:2"},
		{Config{Settings: map[string]string{"listeners": "PLAINTEXT://[::]:0", "advertised.listeners": "PLAINTEXT://:7"}}, ":7", ""},
		{Config{Settings: map[string]string{"listeners": "PLAINTEXT://:0", "advertised.listeners": "PLAINTEXT://[2001:db8::1]:7"}}, "[2001:db8::1]:7", ""},
	} {
		c.config.AllowAnonymous = true
		resolved, err := settings.NewNode(c.config.Settings)
		if err != nil {
			t.Fatal(err)
		}
		p, err := openPorts(c.config, resolved, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		p.close()
		port := func(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }
		want := strings.ReplaceAll(c.client+" "+c.peer, "$C", port(p.clients[0].socket.Addr().String()))
		if p.peers != nil {
			want = strings.ReplaceAll(want, "$P", port(p.peers.Addr().String()))
		}
		if got := p.clients[0].advertised.String() + " " + p.peerAddress; got != want {
			t.Errorf("%+v: told %q, want %q", c.config, got, want)
		}
	}
}

func TestAConfigThatCannotWorkIsRefusedWithItsCause(t *testing.T) {
	const free = "127.0.0.1:0"
	voters := func(addresses ...string) map[int32]string {
		byID := map[int32]string{}
		for i, address := range addresses {
			byID[int32(i+1)] = address
		}
		return byID
	}
	listeners := func(changes string) map[string]string {
		values := map[string]string{"listeners": "A://" + free + ",B://" + free, "listener.security.protocol.map": "A:PLAINTEXT,B:PLAINTEXT"}
		for _, pair := range strings.Fields(changes) {
			name, value, _ := strings.Cut(pair, "=")
			values[name] = value
		}
		return values
	}
	three := voters("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
	for want, config := range map[string]Config{
		"--listen must be HOST:PORT":        {Listen: "9092"},
		"port up to 65535":                  {Listen: "127.0.0.1:70000"},
		"--listen 0.0.0.0:0 is beyond":      {Listen: "0.0.0.0:0"},
		"--peer-listen :0 is beyond":        {Listen: free, ID: 1, PeerListen: ":0", Voters: three},
		"--advertise must be an address":    {Listen: free, Advertise: "0.0.0.0:9092"},
		"--advertise must be HOST:PORT":     {Listen: free, Advertise: "PLAINTEXT://host:9092"},
		"a lone node has id 1":              {Listen: free, ID: 2},
		"also needs --id and --voters":      {Listen: free, PeerListen: free},
		"needs an --id":                     {Listen: free, PeerListen: free, Voters: three},
		"needs --peer-listen":               {Listen: free, ID: 1, Voters: three},
		"must list 1, 3 or 5":               {Listen: free, ID: 1, PeerListen: free, Voters: voters("a:1", "b:1")},
		"an --id of 0 or more":              {Listen: free, ID: -1, PeerListen: free, Voters: three},
		"ids start at 0":                    {Listen: free, ID: 1, PeerListen: free, Voters: map[int32]string{-1: "a:1"}},
		"node 3 in --voters must be":        {Listen: free, ID: 1, PeerListen: free, Voters: voters("a:1", "b:1", "c")},
		"both node 1 and node 3":            {Listen: free, ID: 1, PeerListen: free, Voters: voters("a:1", "b:1", "a:1")},
		"the --peer-listen of this node, 1": {Listen: free, ID: 1, PeerListen: three[2], Voters: three},
		"this node's port for clients":      {Listen: three[1], ID: 1, PeerListen: free, Voters: three},
		"its peers need a host":             {Listen: free, ID: 4, PeerListen: ":0", Voters: three, AllowAnonymous: true},
		"nearest known one":                 {Listen: free, Settings: map[string]string{"num.partition": "1"}},

		"--peer-advertise is for a member":                      {Listen: free, PeerAdvertise: "a:1"},
		"--peer-advertise must be an address":                   {Listen: free, ID: 4, PeerListen: free, PeerAdvertise: "0.0.0.0:1", Voters: three},
		"not both":                                              {Listen: free, Settings: listeners("")},
		"listener B at :0 is beyond":                            {Settings: listeners("listeners=A://" + free + ",B://:0 listener.security.protocol.map=A:SASL_PLAINTEXT,B:PLAINTEXT sasl.enabled.mechanisms=PLAIN")},
		"listener B in advertised.listeners must be an address": {Settings: listeners("advertised.listeners=B://0.0.0.0:1")},
		"A and B both advertise a:1":                            {Settings: listeners("advertised.listeners=A://a:1,B://a:1")},
		"listener B: ssl.keystore.location":                     {Settings: listeners("listener.security.protocol.map=A:PLAINTEXT,B:SSL listener.name.b.ssl.keystore.location=none.pem")},
		"give it --peer-advertise":                              {ID: 4, PeerListen: ":0", Voters: three, AllowAnonymous: true, Settings: listeners("advertised.listeners=A://a:1")},
		"until the mode is require":                             {ID: 1, PeerListen: free, Voters: three, Listen: free, Settings: map[string]string{"sasl.enabled.mechanisms": "PLAIN", "peer.secret.file": "s", "peer.ssl.mode": "prefer"}},
	} {
		config.Data = t.TempDir()
		ended, end := context.WithCancel(t.Context())
		end() // so that a node which starts after all does not hang the test
		if err := Run(ended, config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

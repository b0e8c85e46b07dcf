//go:build interop

package simclients

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"quipu/node/simtest"
)

// expectStuck runs a body in a process of its own, where some seed must fail with the advice.
// If none does, the library has changed, and the manual is out of date.
func expectStuck(t *testing.T, advice string, body func(*testing.T, *simtest.Cluster)) {
	if os.Getenv("SIMTEST_CHILD") != "" {
		simtest.Explore(t, 40, body)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "SIMTEST_CHILD=1")
	if output, _ := child.CombinedOutput(); !strings.Contains(string(output), advice) {
		t.Errorf("no seed says %q:\n%s", advice, output)
	}
}

type proxyDialer struct{ *simtest.Cluster }

func (d proxyDialer) Dial(network, address string) (net.Conn, error) {
	return d.Cluster.Dial(context.Background(), network, address)
}

func TestSaramaIsStuck(t *testing.T) {
	expectStuck(t, "sarama holds one", func(t *testing.T, c *simtest.Cluster) {
		config := sarama.NewConfig()
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, proxyDialer{c}
		client, err := sarama.NewClient(c.Addrs(), config)
		if err != nil {
			t.Fatal(err)
		}
		_ = client.Close()
	})
}

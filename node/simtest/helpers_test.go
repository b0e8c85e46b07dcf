package simtest_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

func connect(t *testing.T, c *simtest.Cluster, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// failing runs a body that must fail in a process of its own, and expects phrases in what that prints.
func failing(t *testing.T, body func(*testing.T), phrases ...string) {
	t.Helper()
	if os.Getenv("SIMTEST_CHILD") == t.Name() {
		body(t)
		if !t.Failed() {
			t.SkipNow()
		}
		t.FailNow()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = append(os.Environ(), "SIMTEST_CHILD="+t.Name())
	output, _ := child.CombinedOutput()
	if code := child.ProcessState.ExitCode(); code != 1 {
		t.Fatalf("the test should fail without a crash, and its exit status is %d:\n%s", code, output)
	}
	for _, phrase := range phrases {
		if !strings.Contains(string(output), phrase) {
			t.Errorf("the output lacks %q:\n%s", phrase, output)
		}
	}
}

// seed makes a test of one seed with no faults.
func seed(body func(*testing.T, *simtest.Cluster), with ...simtest.Option) func(*testing.T) {
	return func(t *testing.T) { simtest.Run(t, 1, body, append(with, simtest.Faults())...) }
}

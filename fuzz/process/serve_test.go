package process

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
)

func launch(t *testing.T, args ...string) *harness.Process {
	t.Helper()
	return harness.Run(t, "", harness.Command(t, args...))
}

func expectOneLine(t *testing.T, p *harness.Process, phrases ...string) {
	t.Helper()
	if p.Fails(1, phrases...); strings.Count(p.Stderr(), "\n") != 1 {
		t.Errorf("want one line, got:\n%s", p.Stderr())
	}
}

func TestServeSaysInOneLineWhyItCannotStart(t *testing.T) {
	t.Parallel()
	running := harness.Start(t, 1).Node(1)
	port := harness.Ports(t, 2)
	free, peer := harness.Address(port), harness.Address(port+1)
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for phrase, flags := range map[string][]string{
		"already in use":               {"--listen", running.Address},
		"in use by another process":    {"--data", running.Data},
		"not a directory":              {"--data", file},
		"--allow-anonymous":            {"--listen", fmt.Sprintf("0.0.0.0:%d", port)},
		"--peer-listen 0.0.0.0":        {"--id", "1", "--peer-listen", fmt.Sprintf("0.0.0.0:%d", port+1), "--voters", "1@" + peer},
		"ID@HOST:PORT":                 {"--id", "1", "--peer-listen", peer, "--voters", peer},
		"node 1 twice":                 {"--id", "1", "--peer-listen", peer, "--voters", "1@" + peer + ",1@" + peer},
		"known one is num.partitions":  {"--set", "num.partition=3"},
		"--cpu-profile: open /nowhere": {"--cpu-profile", "/nowhere/profile"},
	} {
		for flag, usual := range map[string]string{"--data": t.TempDir(), "--listen": free} {
			if !slices.Contains(flags, flag) {
				flags = append(flags, flag, usual)
			}
		}
		expectOneLine(t, launch(t, append([]string{"serve"}, flags...)...), phrase)
	}
	running.AwaitServing()
}

func TestServeStopsCleanlyOnEitherSignal(t *testing.T) {
	t.Parallel()
	folder, address := t.TempDir(), harness.Address(harness.Ports(t, 1))
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		command := harness.Command(t, "serve", "--listen", address, "--cpu-profile", signal.String())
		command.Dir = folder
		p := harness.Run(t, "", command)
		p.AwaitOutput("serving at " + address)
		launchProduce(t, address, signal.String())
		p.Signal(signal)
		if p.OK(); strings.Contains(p.Stderr(), "WARN") {
			t.Errorf("an ordinary run logged a warning:\n%s", p.Stderr())
		}
		for _, name := range []string{"quipu-data", signal.String()} {
			if info, err := os.Stat(filepath.Join(folder, name)); err != nil || info.Size() == 0 {
				t.Errorf("%s is missing or empty: %v", name, err)
			}
		}
	}
}

func launchProduce(t *testing.T, brokers, line string) {
	t.Helper()
	harness.Run(t, line+"\n", harness.Command(t, "produce", "lines", "--brokers", brokers)).OK()
}

func TestServeTakesSettingsFromFileVariablesAndFlags(t *testing.T) {
	t.Parallel()
	node := harness.New(t, 1).Node(1)
	file := filepath.Join(t.TempDir(), "node.properties")
	if err := os.WriteFile(file, []byte("\ufeffbroker.rack=file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ want, variable, flag string }{
		{"file", "QUIPU_PORT=tcp://quipu:9092", "num.partitions=1"},
		{"variable", "QUIPU_BROKER_RACK=variable", "num.partitions=1"},
		{"flag", "QUIPU_BROKER_RACK=variable", "broker.rack=flag"},
	} {
		command := harness.Command(t, "serve", "--data", node.Data, "--listen", node.Address, "--config", file, "--set", c.flag)
		command.Env = append(command.Env, c.variable)
		p := harness.Run(t, "", command)
		p.AwaitOutput("serving at")
		metadata, err := node.Metadata()
		if err != nil || metadata.Brokers[0].Rack == nil || *metadata.Brokers[0].Rack != c.want {
			t.Errorf("want the rack from the %s, got %+v, %v", c.want, metadata, err)
		}
		p.Kill()
	}
}

func TestServeTellsClientsWhereToFindIt(t *testing.T) {
	t.Parallel()
	node := harness.New(t, 1).Node(1)
	_, port, _ := net.SplitHostPort(node.Address)
	for want, flags := range map[string][]string{
		node.Address:     {"--listen", "0.0.0.0:" + port, "--allow-anonymous"},
		"localhost:4321": {"--listen", node.Address, "--advertise", "localhost:4321"},
	} {
		node.Flags = flags
		node.Start()
		metadata, err := node.Metadata()
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%s:%d", metadata.Brokers[0].Host, metadata.Brokers[0].Port); got != want {
			t.Errorf("with %v clients are told %s, want %s", flags, got, want)
		}
		node.Stop()
	}
}

// localCluster is a run of `quipu cluster`.
type localCluster struct {
	*harness.Process
	addresses []string
	pids      []int
}

var servingLine = regexp.MustCompile(`serving at (\S+) \(pid (\d+)\)`)

func launchCluster(t *testing.T, data string, port int) localCluster {
	t.Helper()
	c := localCluster{Process: launch(t, "cluster", "--data", data, "--port", strconv.Itoa(port))}
	c.AwaitOutput("Ctrl-C")
	for i, match := range servingLine.FindAllStringSubmatch(c.Stdout(), -1) {
		pid, _ := strconv.Atoi(match[2])
		c.addresses, c.pids = append(c.addresses, harness.Address(port+i)), append(c.pids, pid)
		if match[1] != c.addresses[i] {
			t.Errorf("node %d serves at %s, want %s", i+1, match[1], c.addresses[i])
		}
	}
	if len(c.pids) != 3 {
		t.Fatalf("want three nodes, got:\n%s", c.Stdout())
	}
	return c
}

func (c localCluster) portsClosed() error {
	for _, address := range c.addresses {
		if conn, err := net.Dial("tcp", address); err == nil {
			return errors.Join(fmt.Errorf("%s is still open", address), conn.Close())
		}
	}
	return nil
}

func TestClusterOutlivesANodeAndComesBackOnItsFolder(t *testing.T) {
	t.Parallel()
	data, port := t.TempDir(), harness.Ports(t, 104) // its peers start 100 higher
	first := launchCluster(t, data, port)
	brokers := strings.Join(first.addresses, ",")
	launchProduce(t, brokers, "before")
	expectOneLine(t, launch(t, "cluster", "--data", t.TempDir(), "--port", strconv.Itoa(port+2)), "already in use")
	expectOneLine(t, launch(t, "cluster", "--data", data, "--port", strconv.Itoa(port+10)), "in use by another process")

	if err := syscall.Kill(first.pids[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	first.AwaitOutput("--voters")
	launchProduce(t, brokers, "after")
	first.Signal(syscall.SIGINT)
	first.OK()
	if err := first.portsClosed(); err != nil {
		t.Error(err)
	}

	expectOneLine(t, launch(t, "cluster", "--data", data, "--port", strconv.Itoa(port), "--nodes", "1"), "it has 3 nodes")
	second := launchCluster(t, data, port+10)
	if got := launch(t, "consume", "lines", "--from", "earliest", "--count", "2", "--brokers", second.addresses[0]).OK(); got != "before\nafter\n" {
		t.Errorf("read %q", got)
	}
	if err := syscall.Kill(second.pids[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	second.AwaitOutput("--voters")
	voters := regexp.MustCompile(`--voters \S+`)
	if was, is := voters.FindString(first.Stdout()), voters.FindString(second.Stdout()); was != is {
		t.Errorf("the peer ports changed from %s to %s", was, is)
	}
}

func TestClusterTakesItsNodesAlongEvenWhenKilled(t *testing.T) {
	t.Parallel()
	c := launchCluster(t, t.TempDir(), harness.Ports(t, 104))
	c.Kill()
	harness.Eventually(t, "the nodes to end", c.portsClosed)
}

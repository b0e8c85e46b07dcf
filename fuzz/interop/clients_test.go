//go:build interop

package interop

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A program prepares one of the calls that the package's comment lists.
type program func(t *testing.T, args ...string) *exec.Cmd

// A client is a library, and the group protocol that it is told to use.
type client struct {
	name     string
	program  program
	protocol string
}

var clients = []client{
	{"java", javaClient, "classic"},
	{"java-kip848", javaClient, "consumer"},
	{"kcat", kcat, "classic"},
	{"confluent-kafka", confluentClient, "classic"},
	{"confluent-kafka-kip848", confluentClient, "consumer"},
	{"kafka-python", python("kafka_python_client.py"), "classic"},
	{"kafkajs", kafkajs, "classic"},
	{"franz-go", goClient("franz-go"), "classic"},
	{"franz-go-kip848", goClient("franz-go"), "consumer"},
	{"sarama", goClient("sarama"), "classic"},
	{"kafka-go", goClient("kafka-go"), "classic"},
}

var confluentClient = python("confluent_client.py")

// join starts a member of the group that is named after the client.
func (c client) join(t *testing.T, cluster *harness.Cluster, topic string) *harness.Process {
	t.Helper()
	return harness.Spawn(t, c.name, c.program(t, "consume", cluster.Brokers(), topic, c.name, c.protocol))
}

// installed returns the path of something that the install script has made.
func installed(t *testing.T, path string) string {
	t.Helper()
	path = filepath.Join(harness.Root(t), "bin", "interop", path)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make interop-install`", err)
	}
	return path
}

func source(t *testing.T, path string) string {
	return filepath.Join(harness.Root(t), "fuzz", "interop", "clients", path)
}

// java prepares a call of a class of ours or of Kafka's, in a JVM that is quick to start.
func java(t *testing.T, class string, args ...string) *exec.Cmd {
	t.Helper()
	classpath, err := os.ReadFile(installed(t, "classpath"))
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("java", append([]string{
		"-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Djava.io.tmpdir=" + t.TempDir(), // a killed JVM leaves its native libraries there
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", class,
	}, args...)...)
	cmd.Env = append(os.Environ(), "CLASSPATH="+string(classpath))
	return cmd
}

func javaClient(t *testing.T, args ...string) *exec.Cmd { return java(t, "Client", args...) }

func python(script string) program {
	return func(t *testing.T, args ...string) *exec.Cmd {
		return exec.Command(installed(t, "python/bin/python"), append([]string{source(t, "python/"+script)}, args...)...)
	}
}

func kafkajs(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command("node", append([]string{source(t, "node/client.js")}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+installed(t, "node/node_modules"))
	return cmd
}

func goClient(library string) program {
	return func(t *testing.T, args ...string) *exec.Cmd {
		return exec.Command(installed(t, "goclient"), append([]string{library}, args...)...)
	}
}

// kcat needs no wrapper but for its keys.
func kcat(_ *testing.T, args ...string) *exec.Cmd {
	brokers, topic := args[1], args[2]
	if args[0] == "produce" {
		return exec.Command("sh", "-c", `sed 's/.*/& &/' | kcat -P -K ' ' -b "$0" -t "$1"`, brokers, topic)
	}
	return exec.Command("kcat", "-b", brokers, "-G", args[3], "-u", "-f", `%p %o %k %s\n`, "-X", "check.crcs=true",
		"-X", "auto.offset.reset=earliest", "-X", "auto.commit.interval.ms=100", "-X", "heartbeat.interval.ms=300", topic)
}

// asProducer lets a scenario drive a program that prints its records' outcomes.
func asProducer(run program) scenario.StartProducer {
	return func(t *testing.T, cluster *harness.Cluster, topic string, report func(scenario.Outcome)) scenario.Producer {
		cmd := run(t, "produce", cluster.Brokers(), topic)
		input, err := cmd.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		output, err := cmd.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		harness.Spawn(t, "the producer", cmd)
		go func() {
			for lines := bufio.NewScanner(output); lines.Scan(); {
				report(parseOutcome(lines.Text()))
			}
		}()
		// If the producer has died, the scenario finds that the record has no outcome.
		return func(number int) { _, _ = fmt.Fprintln(input, number) }
	}
}

func parseOutcome(line string) (outcome scenario.Outcome) {
	if _, err := fmt.Sscan(line, &outcome.Number, &outcome.Partition, &outcome.Offset); err != nil {
		outcome.Failure = strings.TrimSpace(line)
	}
	return outcome
}

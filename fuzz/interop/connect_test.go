//go:build interop

package interop

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const connectSettings = `bootstrap.servers=%s
listeners=http://%s
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
`

func TestKafkaConnectKeepsItsConnectorAndItsOffsetsAcrossARestart(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, quickCleaning...)
	cluster.CreateTopic("numbers", 1)
	address, settings := harness.Address(harness.Ports(t, 1)), filepath.Join(t.TempDir(), "connect.properties")
	if err := os.WriteFile(settings, fmt.Appendf(nil, connectSettings, cluster.Brokers(), address), 0o600); err != nil {
		t.Fatal(err)
	}
	start := func() *harness.Process {
		return harness.Spawn(t, "Connect", java(t, "org.apache.kafka.connect.cli.ConnectDistributed", settings))
	}
	stopAfterSomeWork := func(connect *harness.Process) {
		before := cluster.Ends("numbers")[0]
		connect.Await("the connector to write", func() error {
			if end := cluster.Ends("numbers")[0]; end < before+20 {
				return fmt.Errorf("the topic ends at %d", end)
			}
			return nil
		})
		connect.Signal(syscall.SIGTERM)
		connect.Wait()
	}

	connect := start()
	connect.Await("Connect to take a connector", func() error { return addConnector(t, address) })
	stopAfterSomeWork(connect)
	cluster.KillAll()
	cluster.StartAll()
	stopAfterSomeWork(start())

	got := cluster.Quipu("", "consume", "numbers", "--exit-at-end").OK()
	scenario.SameText(t, scenario.Numbers(0, strings.Count(got, "\n")), got)
}

func addConnector(t *testing.T, address string) error {
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodPut, "http://"+address+"/connectors/numbers/config",
		strings.NewReader(`{"connector.class": "NumberSource", "topic": "numbers"}`))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("it answered %s", response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

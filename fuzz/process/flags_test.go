package process

import (
	"fmt"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

func TestAFlagThatWouldBeDroppedIsRefusedByName(t *testing.T) {
	t.Parallel()
	for call, phrase := range map[string]string{
		"serve --listen 127.0.0.1:1 --listen=127.0.0.1:2": "--listen is given twice",
		"consume t -n 1 --count 2":                        "--count is given twice",
		"consume t --last 1 --from 0":                     "--last and --from",
		"consume t --from 5 --until 4":                    "comes before",
		"produce t --key a --key-separator :":             "one key",
		"produce t --no-timestamps":                       "needs --input json",
		"group reset g --to 0 --topic=":                   "--topic is empty",
		"acl remove w --topic=":                           "--topic is empty",
		"acl allow w read --topic t --host=":              "--host is empty",
		"topic list --tls=false --tls-ca a.pem":           "--tls=false",
		"bench small --rate 5":                            "only for the latency",
	} {
		harness.Run(t, "", harness.Command(t, strings.Fields(call)...)).Fails(2, phrase)
	}
}

func TestTheBrokersComeFromAVariableUnlessTheFlagGivesThem(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	with := func(brokers string, args ...string) *harness.Process {
		cmd := harness.Command(t, args...)
		cmd.Env = append(cmd.Env, "QUIPU_BROKERS="+brokers)
		return harness.Run(t, "", cmd)
	}
	with(" "+cluster.Brokers()+", ", "topic", "create", "t", "--timeout", "1d").OK()
	with("nonsense", "topic", "describe", "t", "--brokers", cluster.Brokers()).OK()
	with("nonsense", "topic", "list").Fails(2, "QUIPU_BROKERS")
	with(fmt.Sprint("127.0.0.1:", harness.Ports(t, 1)), "topic", "list").Fails(1, "no broker answers", "QUIPU_BROKERS")
}

func TestASettingThatALaterOneOverridesIsNamed(t *testing.T) {
	t.Parallel()
	harness.Start(t, 1, "num.partitions=2", "num.partitions=3").Nodes[0].Process().AwaitOutput(`ignored="num.partitions=2"`)
}

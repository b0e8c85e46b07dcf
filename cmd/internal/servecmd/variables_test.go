package servecmd

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"quipu/cmd/internal/client"
	"quipu/core/base/settings"
)

func flagsFrom(t *testing.T, variables map[string]string, args ...string) (*pflag.FlagSet, variableFlags, error) {
	t.Helper()
	flags := New().Flags()
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	taken, err := readFlagVariables(flags, func(name string) string { return variables[name] })
	return flags, taken, err
}

func TestAFlagThatIsLeftOutComesFromItsVariable(t *testing.T) {
	flags, taken, err := flagsFrom(t, map[string]string{
		"QUIPU_ID": "0\r\n", "QUIPU_DATA": "/ignored", "QUIPU_PEER_LISTEN": ":9093", "QUIPU_HTTP": "", "QUIPU_HTTP_HOST": "a,b",
		"QUIPU_ALLOW_ANONYMOUS": "false", "QUIPU_SET": "a=b", "QUIPU_EXIT_WITH_STDIN": "true",
	}, "--data", "/given")
	var got []string
	flags.Visit(func(flag *pflag.Flag) { got = append(got, flag.Name+"="+flag.Value.String()) })
	if want := "[data=/given http-host=[a,b] allow-anonymous=false id=0 peer-listen=:9093]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
	explained := taken.explain(errors.New("--peer-listen and --data are wrong, like --http"))
	if !strings.HasSuffix(explained.Error(), "--http (--peer-listen is from QUIPU_PEER_LISTEN)") {
		t.Error(explained)
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for variable, want := range map[string]string{"QUIPU_ID": "a whole number", "QUIPU_ALLOW_ANONYMOUS": "true or false"} {
		if _, _, err := flagsFrom(t, map[string]string{variable: "quipu-0"}); fmt.Sprint(err) != variable+" must be "+want+`, not "quipu-0"` {
			t.Error(err)
		}
	}
}

func TestNoVariableHasTwoMeanings(t *testing.T) {
	for _, setting := range settings.Nodes.All() {
		if variable := variablePrefix + strings.ToUpper(strings.ReplaceAll(setting.Name, ".", "_")); isFlagVariable(variable) || isServiceLink(variable, "1") {
			t.Errorf("%s cannot be set by %s", setting.Name, variable)
		}
	}
	New().Flags().VisitAll(func(flag *pflag.Flag) {
		if variable, _ := variableOf(flag); client.IsVariable(variable) {
			t.Errorf("client commands read %s too", variable)
		}
	})
}

func TestNeitherFlagsNorServiceLinksAreTakenForMisspeltSettings(t *testing.T) {
	var log strings.Builder
	entries := variables([]string{
		"QUIPU_DATA=/data", "QUIPU_PORT=tcp://10.0.0.1:9092", "QUIPU_SERVICE_HOST=10.0.0.1", "QUIPU_SERVICE_PORT=9092", "QUIPU_SERVICE_PORT_INSIDE=9092",
		"QUIPU_PORT_9092_TCP=tcp://10.0.0.1:9092", "QUIPU_0_OUTSIDE_PORT_9094_TCP_PROTO=tcp", "QUIPU_HTTP_PORT=tcp://10.0.0.2:9644", "QUIPU_PEER_PORT=9093",
	}, newLog(&log, false))
	if len(entries) > 0 || strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "variable=QUIPU_PEER_PORT") {
		t.Errorf("got %v, and the log\n%s", entries, &log)
	}
}

package process

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

func TestVersionSaysWhatWasBuilt(t *testing.T) {
	t.Parallel()
	line := launch(t, "version").OK()
	fields := decodeLines[map[string]string](t, launch(t, "version", "--json").OK())[0]
	same(t, "the line", "quipu version "+fields["version"]+" "+runtime.Version()+" "+runtime.GOOS+"/"+runtime.GOARCH+"\n", line)
	same(t, "--version", line, launch(t, "--version").OK())
}

func TestAShellIsToldWhatMayComeNext(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		same(t, shell+" asks the program", true, strings.Contains(launch(t, "completion", shell).OK(), "__complete"))
	}
	launch(t, "completion", "csh").Fails(2, "csh")

	cluster := harness.Start(t, 1)
	cluster.CreateTopic("orders", 1)
	cluster.CreateTopic("payments", 1)
	for _, group := range []string{"billing", "$(a b)"} {
		commitOffset(t, cluster.Admin(), group, "orders", 0)
	}
	places := strings.NewReplacer("HERE", "--brokers "+cluster.Brokers(), "AWAY", "--brokers "+harness.Address(harness.Ports(t, 1)))
	// The last word is cobra's directive: 4 offers no files, 6 also adds no space, and 16 offers folders.
	for line, want := range map[string]string{
		"top":                               "topic :4",
		"consume HERE ":                     "orders payments :4",
		"consume HERE orders ":              ":4",
		"consume HERE orders --group ":      "billing :4",
		"topic delete HERE orders ":         "payments :4",
		"topic describe HERE pa":            "payments :4",
		"topic create HERE ":                ":4",
		"node drain HERE ":                  "1 :4",
		"consume AWAY ":                     ":4",
		"produce orders --acks ":            "all :4",
		"topic alter orders --set retentio": "retention.ms= :6",
		"serve --set num.part":              "num.partitions= :6",
		"serve --data ":                     ":16",
	} {
		words := strings.Split(places.Replace("__completeNoDesc "+line), " ")
		var got []string
		harness.Eventually(t, line, func() error { // a cluster that is slow gets no more than two seconds
			if got = strings.Fields(launch(t, words...).OK()); len(got) == 1 && strings.Contains(want, " ") {
				return errors.New("nothing is suggested")
			}
			return nil
		})
		if strings.Contains(line, "--set") || strings.Contains(line, "--acks") { // these lists are long
			got = slices.DeleteFunc(got, func(word string) bool { return !slices.Contains(strings.Fields(want), word) })
		}
		same(t, line, want, strings.Join(got, " "))
	}
}

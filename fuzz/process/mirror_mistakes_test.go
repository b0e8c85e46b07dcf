package process

import (
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestAMirrorNamesAnOperatorsMistakes(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1), harness.Start(t, 1)
	source.Quipu("1\n", "produce", "orders").OK()
	source.CreateTopic("empty", 1)

	target.Quipu("her-password\n", "user", "create", "ann").OK()
	swapped := mirror(target, source)
	swapped.AwaitOutput("waiting: the source has no topics")
	cutOver(source, target, "--topics", "orders,emty").Fails(1, `no topic matches "emty"`)
	mirror(source, target, "--dry-run", "--exclude", "emty").Fails(0, `--exclude: no topic of the source matches "emty"`)
	if swapped.Kill(); strings.Contains(source.Quipu("", "user", "list").OK(), "ann") {
		t.Error("a mirror from a cluster without topics has copied its user")
	}

	running := mirror(source, target)
	scenario.AwaitSameContents(t, source, target, "orders", "empty")
	running.Kill()
	target.Quipu("", "backup", "--to", "file://"+t.TempDir()).Fails(0, "had not finished these", "empty, orders")
	mirror(target, source, "--topics", "empty").Fails(1, "swapped")
	source.Quipu("still open\n", "produce", "empty").OK()

	cutOver(source, target).OK()
	mirror(target, source).Fails(1, "swapped")
	source.Quipu("forgotten\n", "produce", "orders").OK()
	cutOver(source, target).Fails(1, "taken writes since the cutover", "orders-0 ends at offset 2 there, and at 1")

	source.Quipu("", "topic", "delete", "empty").OK() // a copy may go back where its original is gone
	cutOver(target, source, "--topics", "empty").OK()
}

func TestTheWayBackLosesNothingWhenTheOldClusterRefusesARecord(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1), harness.Start(t, 1)
	source.CreateTopic("orders", 1)
	source.Quipu("before\n", "produce", "orders").OK()
	cutOver(source, target).OK()
	target.Quipu("", "group", "reset", "way-back", "--topic", "orders", "--to", "latest").OK()
	target.Quipu("one\n"+strings.Repeat("x", 500)+"\nthree\n", "produce", "orders").OK()
	source.Quipu("", "topic", "alter", "orders", "--set", "max.message.bytes=80").OK()

	file := ""
	for range 2 {
		file += target.Quipu("", "consume", "orders", "--group", "way-back", "--json", "--exit-at-end").OK()
	}
	source.Quipu(file, "produce", "orders", "--input", "json").Fails(1, "line 2")
	source.Quipu("", "topic", "alter", "orders", "--unset", "max.message.bytes").OK()
	_, rest, _ := strings.Cut(file, "\n")
	source.Quipu(rest, "produce", "orders", "--input", "json").OK()
	same(t, "the records", target.Quipu("", "consume", "orders", "--exit-at-end").OK(), source.Quipu("", "consume", "orders", "--exit-at-end").OK())
}

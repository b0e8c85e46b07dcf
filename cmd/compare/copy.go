package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/load"
)

const (
	// copyName is the workload that measures mirror, backup and restore. It needs no Kafka, and has a table of its own.
	copyName = "copy"
	// maxCopyRounds keeps it short.
	maxCopyRounds = 3
	// The aims for mirror and restore: a share of the bulk produce rate, and peak megabytes.
	copyRateTarget, copyMemoryTarget = 0.5, 200
)

// A copyCase is a size of cluster and of topic. The nodes of a cluster store the share of --disk together.
type copyCase struct {
	nodes, partitions int
	share             float64
}

var (
	copyCases    = []copyCase{{1, probeWidth, 0.25}, {1, probeWidth, 1}, {1, 1000, 1}, {3, probeWidth, 1}}
	copyCommands = []string{"mirror", "backup", "restore"}
)

func (c copyCase) key() string { return fmt.Sprint(c.nodes, " ", c.partitions, " ", c.share) }

func (m *comparison) runCopies(ctx context.Context) error {
	r := newRecord()
	m.fresh[copyName] = r
	for range min(m.rounds, maxCopyRounds) {
		for _, c := range copyCases {
			if !slices.Contains(m.nodes, c.nodes) {
				continue
			}
			figures, err := m.copyRound(ctx, c)
			if err != nil {
				return fmt.Errorf("%s on %d nodes, with %d partitions: %w", copyName, c.nodes, c.partitions, err)
			}
			var shown []string
			for _, name := range slices.Sorted(maps.Keys(figures)) {
				r.addValue(c.key(), name, figures[name])
				shown = append(shown, name+" "+load.Digits(figures[name]))
			}
			m.logf(m.clusters[0], copyName, "%4d  %s", c.partitions, strings.Join(shown, "; "))
		}
	}
	return m.page.save(copyName, r)
}

// copyRound measures bulk produce, a mirror and a restore, each into a new cluster, and the backup between them.
func (m *comparison) copyRound(ctx context.Context, c copyCase) (figures map[string]float64, err error) {
	folder, err := os.MkdirTemp(m.scratch, "quipu-copy-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	beside := *m.options
	beside.port += cachingGap - quipuGap
	source, err := m.newCluster(ctx, quipuName, filepath.Join(folder, "source"), c.nodes)
	target, targetErr := beside.newCluster(ctx, quipuName, filepath.Join(folder, "target"), c.nodes)
	if err = errors.Join(err, targetErr, os.Mkdir(filepath.Join(folder, "source"), 0o700), os.Mkdir(filepath.Join(folder, "target"), 0o700)); err != nil {
		return nil, err
	}
	m.clusters = []*cluster{source, target}
	for _, each := range m.clusters {
		defer func() { each.stop(err != nil && ctx.Err() == nil) }()
		if err := each.startStoppedNodes(ctx); err != nil {
			return nil, err
		}
	}
	diskBytes := int64(float64(m.diskMegabytes) * 1e6 * c.share)
	bulk, err := load.Fill(ctx, target.client(), probeWidth, diskBytes, func(string) { m.awaitQuiet() })
	if err != nil {
		return nil, err
	}
	filled, err := load.Fill(ctx, source.client(), c.partitions, diskBytes, nil)
	if err != nil {
		return nil, err
	}
	figures = map[string]float64{"megabytes": filled.Amount, "bulk": bulk.Rate()}
	from, into, store := strings.Join(source.brokers, ","), strings.Join(target.brokers, ","), "file://"+filepath.Join(folder, "backup")
	for _, args := range [][]string{
		{"mirror", "--from", from, "--brokers", into, "--cutover", "--force"}, // which does not wait to see the source stand still
		{"backup", "--to", store, "--brokers", from},
		{"restore", "--from", store, "--brokers", into},
	} {
		if err := errors.Join(target.wipe(), target.startStoppedNodes(ctx)); err != nil {
			return nil, err
		}
		m.awaitQuiet()
		took, peak, err := m.timeCommand(ctx, args)
		if err == nil && args[0] != "backup" {
			err = sameEnds(ctx, source, target)
		}
		if err != nil {
			return nil, fmt.Errorf("quipu %s: %w", args[0], err)
		}
		figures[args[0]], figures[args[0]+memorySuffix] = filled.Amount/took.Seconds(), megabytes(peak)
	}
	return figures, nil
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// timeCommand reads a command's peak memory while it runs. The kernel's count at its end would include this process's own.
func (m *comparison) timeCommand(ctx context.Context, args []string) (took time.Duration, peak int64, _ error) {
	var output bytes.Buffer
	cmd, began, ended := exec.CommandContext(ctx, m.quipu, args...), time.Now(), make(chan error, 1)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	go func() { ended <- cmd.Wait() }()
	for ticks := time.Tick(clockTick); ; {
		select {
		case err := <-ended:
			if err != nil {
				err = fmt.Errorf("%w: %s", err, &output)
			}
			return time.Since(began), peak, err
		case <-ticks:
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // it may just have ended
		if found := peakResident.FindSubmatch(status); found != nil {
			kilobytes, _ := strconv.ParseInt(string(found[1]), 10, 64)
			peak = kilobytes << 10
		}
	}
}

func sameEnds(ctx context.Context, clusters ...*cluster) error {
	var ends [2]map[string]int64
	for i, c := range clusters {
		admin, err := kadm.NewOptClient(c.client()...)
		if err != nil {
			return err
		}
		listed, err := admin.ListEndOffsets(ctx)
		if admin.Close(); err != nil || listed.Error() != nil {
			return errors.Join(err, listed.Error())
		}
		ends[i] = map[string]int64{}
		listed.Each(func(o kadm.ListedOffset) { ends[i][fmt.Sprint(o.Topic, "-", o.Partition)] = o.Offset })
	}
	if len(ends[0]) == 0 || !maps.Equal(ends[0], ends[1]) {
		return errors.New("the copy does not end where the source does")
	}
	return nil
}

// copies gives the table of the copy workload, in Markdown.
func (all results) copies() string {
	r := all[copyName]
	if r == nil || len(r.Rounds) == 0 {
		return ""
	}
	text := "| Nodes | Partitions | MB | Bulk produce, MB a second | Command | MB a second | Share of bulk produce | Peak MB |\n|---|---|---|---|---|---|---|---|\n"
	for _, c := range copyCases {
		rounds := r.Rounds[c.key()]
		if rounds == nil {
			continue
		}
		about := fmt.Sprintf("| %d | %s | %s | %s ", c.nodes, load.Digits(float64(c.partitions)), load.Digits(median(rounds["megabytes"])), spread(rounds["bulk"]))
		for _, command := range copyCommands {
			ratio, peak := median(rounds[command])/median(rounds["bulk"]), slices.Max(rounds[command+memorySuffix])
			share, memory := times(ratio), load.Digits(peak)
			if command != "backup" && ratio < copyRateTarget {
				share += fmt.Sprintf(" (misses %s)", times(copyRateTarget))
			}
			if peak >= copyMemoryTarget {
				memory += fmt.Sprintf(" (misses %d)", copyMemoryTarget)
			}
			text, about = text+fmt.Sprintf("%s| %s | %s | %s | %s |\n", about, command, spread(rounds[command]), share, memory), "| | | | "
		}
	}
	return text + "\n" + measured([]*record{r}) + "\n"
}

package servecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/exit"
	"quipu/core/base/settings"
	"quipu/disk/osdisk"
)

// maxNodes is more processes than are of any use on one machine.
const maxNodes = 50

type clusterOptions struct {
	nodes, port int
	data        string
	http        string
	consoles    []string // each node's HTTP address, if they have any
	settings    settingSources
}

// NewCluster returns `quipu cluster`.
func NewCluster() *cobra.Command {
	var o clusterOptions
	command := &cobra.Command{
		Use:   "cluster",
		Short: "Run a cluster of several processes on this machine",
		Long: `Run a cluster on loopback, with a process for each node, until Ctrl-C.

Kill one of the processes to watch a failover: the others go on, and the command
that brings the node back is printed. Node N keeps its data in DIR/node-N. The
voters and the peer ports are chosen on the first run, and kept. Every node has
a console. If --http is not given and its ports are taken, the next free ones are used.

` + settingsHelp,
		Example: "  quipu cluster\n  quipu cluster --nodes 5 --port 19092 --data /tmp/five",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.nodes, "nodes", 3, "run `N` nodes")
	flags.StringVar(&o.data, "data", "quipu-cluster", "keep the nodes' folders in `DIR`")
	flags.IntVar(&o.port, "port", 9092, "serve clients on consecutive ports from `PORT`")
	flags.StringVar(&o.http, "http", defaultHTTP, "serve metrics and the console on consecutive ports from `HOST:PORT`, or nowhere if that is empty")
	o.settings.register(command)
	return command
}

func (o *clusterOptions) run(command *cobra.Command) error {
	ctx, stop := untilSignal(command.Context())
	defer stop()
	if o.nodes < 1 || o.nodes > maxNodes {
		return exit.Usage(fmt.Errorf("--nodes must be from 1 to %d, not %d", maxNodes, o.nodes))
	}
	if last := lastPort - o.nodes + 1; o.port < 1 || o.port > last {
		return exit.Usage(fmt.Errorf("--port must be from 1 to %d, not %d", last, o.port))
	}
	warnOfFlagVariables(os.Environ(), newLog(command.ErrOrStderr(), false))
	// Whatever would stop every node is found here, and so is said only once.
	values, err := o.settings.read(os.Environ(), newLog(command.ErrOrStderr(), false))
	if err != nil {
		return reportEach(command, err)
	}
	resolved, err := settings.NewNode(values)
	if err != nil {
		return err
	}
	if resolved.Listeners[0].Name != "" {
		return errors.New("each node needs ports of its own, so the setting listeners is only for `quipu serve`: use --port")
	}
	for i := range o.nodes {
		if err := tryPort(o.port + i); err != nil {
			return fmt.Errorf("%w; choose other ports with --port", err)
		}
	}
	disk, err := osdisk.Open(o.data, func(done func()) { done() })
	if err != nil {
		return err
	}
	defer func() { _ = disk.Close() }() // it only holds the lock by then
	l, err := loadOrCreateLayout(disk, o.nodes, o.port)
	if err != nil {
		return fmt.Errorf("cluster in %s: %w", o.data, err)
	}

	release, err := o.placeConsoles(command.Flags().Changed("http"), l)
	defer release()
	if err != nil {
		return err
	}

	processes := newNodeProcesses(o.nodes)
	for id := 1; id <= o.nodes && err == nil; id++ {
		err = processes.start(id, loopback(o.port+id-1), o.arguments(id, l, values), command.ErrOrStderr())
	}
	if err == nil {
		err = supervise(ctx, processes, o.consoleLine(resolved), command.OutOrStdout())
	}
	return errors.Join(err, processes.stop())
}

// arguments is the command line of one node.
func (o *clusterOptions) arguments(id int, l layout, values map[string]string) []string {
	args := []string{
		"serve", "--id", strconv.Itoa(id), "--data", filepath.Join(o.data, fmt.Sprintf("node-%d", id)),
		"--listen", loopback(o.port + id - 1), "--peer-listen", loopback(l.PeerPorts[id-1]), "--voters", l.voterList(),
	}
	if len(o.consoles) > 0 {
		args = append(args, "--http", o.consoles[id-1])
	}
	for _, setting := range settings.Nodes.All() {
		if value, ok := values[setting.Name]; ok {
			args = append(args, "--set", setting.Name+"="+value)
		}
	}
	return args
}

// supervise reports on the nodes until the context ends or none is left.
func supervise(ctx context.Context, f *nodeProcesses, consoles string, out io.Writer) error {
	starting := len(f.children)
	for f.running > 0 {
		select {
		case <-ctx.Done():
			return nil
		case <-f.ready:
			if starting--; starting == 0 {
				announce(f.children, consoles, out)
			}
		case c := <-f.exited:
			f.running--
			if starting == 0 {
				_, _ = fmt.Fprintf(out, "Node %d has ended (%v). To bring it back:\n  %s\n", c.id, c.process.ProcessState, c.commandLine())
			} else if c.process.ProcessState.ExitCode() == 1 {
				return exit.Silent(1) // it has said why
			} else {
				return fmt.Errorf("node %d ended before the cluster was up (%v)", c.id, c.process.ProcessState)
			}
		}
	}
	return errors.New("every node has ended")
}

func announce(children []*child, consoles string, out io.Writer) {
	var text strings.Builder
	var addresses []string
	for _, c := range children {
		fmt.Fprintf(&text, "Node %d is serving at %s (pid %d)\n", c.id, c.address, c.process.Process.Pid)
		addresses = append(addresses, c.address)
	}
	_, _ = fmt.Fprintf(out, "%s%sThe cluster is up: --brokers %s\nCtrl-C stops it.\n", &text, consoles, strings.Join(addresses, ","))
}

package servecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"quipu/node"
)

// defaultListen is where the client commands look for a node unless they are told otherwise.
const defaultListen = "127.0.0.1:9092"

// childFlag is how `quipu cluster` tells a node that it is one of its own.
const childFlag = "exit-with-stdin"

// loneID is the id of a node that is given none.
const loneID = 1

// ballastBytes spaces out the collections of a small heap. Go collects whenever the
// heap has doubled, and a busy node holds so little that this is many times a second.
// The ballast counts as heap, but is never written, so it takes no memory itself.
const ballastBytes = 16 << 20

type serveOptions struct {
	config     node.Config
	settings   settingSources
	voters     string
	cpuProfile string
	verbose    bool
	child      bool
}

// New returns `quipu serve`.
func New() *cobra.Command {
	var o serveOptions
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run a node",
		Long: `Run a node until Ctrl-C or SIGTERM, which hands its partitions over, syncs its
files and exits with 0. A second signal ends it at once, which is as safe as a crash.

With no flags it is a lone node. A member of a cluster adds --id, --peer-listen and
--voters. A node whose id is not among the voters joins without a vote. For clients that
reach it in different ways, the setting listeners takes the place of --listen.

Once "quipu node promote" or "demote" has changed the voters, --voters is only where to
look for the cluster, and may be left as it was or brought up to date.

` + flagVariablesHelp + "\n\n" + settingsHelp,
		Example: `  quipu serve --http 127.0.0.1:9644
  quipu serve --listen 0.0.0.0:9092 --set ssl.keystore.location=node.pem \
    --set sasl.enabled.mechanisms=SCRAM-SHA-512 --set first.admin.password.file=admin.password
  quipu serve --listen 0.0.0.0:9092 --allow-anonymous --set num.partitions=6
  quipu serve --set listeners=INSIDE://:9092,OUTSIDE://:9094 --allow-anonymous \
    --set advertised.listeners=INSIDE://quipu:9092,OUTSIDE://localhost:9094 \
    --set listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
  quipu serve --id 1 --listen 10.0.0.1:9092 --peer-listen 10.0.0.1:9093 --allow-anonymous \
    --voters 1@10.0.0.1:9093,2@10.0.0.2:9093,3@10.0.0.3:9093`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.config.Data, "data", "quipu-data", "keep the data in `DIR`")
	flags.StringVar(&o.config.Listen, "listen", "", "serve clients at `HOST:PORT` (default: "+defaultListen+", unless the setting listeners is given)")
	flags.StringVar(&o.config.Advertise, "advertise", "", "tell clients to connect to `HOST:PORT` (default: where they can reach --listen)")
	flags.StringVar(&o.config.HTTP, "http", "", "serve /metrics, /healthz, /readyz and the console at `HOST:PORT`")
	flags.StringSliceVar(&o.config.HTTPHosts, "http-host", nil, "also answer HTTP requests that call this node `NAME`; may be repeated")
	flags.BoolVar(&o.config.AllowAnonymous, "allow-anonymous", false, "allow a port beyond loopback, open to anyone who reaches it")
	o.settings.register(command)
	flags.Int32Var(&o.config.ID, "id", 0, "be node `N`, from 0 (default: 1 for a lone node)")
	flags.StringVar(&o.config.PeerListen, "peer-listen", "", "serve the other nodes at `HOST:PORT`")
	flags.StringVar(&o.config.PeerAdvertise, "peer-advertise", "", "tell the other nodes to connect to `HOST:PORT` (default: as in --voters, or --peer-listen)")
	flags.StringVar(&o.voters, "voters", "", "the peer addresses of the 1, 3 or 5 voters, as `ID@HOST:PORT,...`")
	flags.BoolVar(&o.verbose, "verbose", false, "also log details, such as why a connection was closed")
	flags.StringVar(&o.cpuProfile, "cpu-profile", "", "write a processor profile of the whole run to `FILE`")
	flags.BoolVar(&o.child, childFlag, false, "")
	flags.Lookup(childFlag).Hidden = true
	return command
}

func (o *serveOptions) run(command *cobra.Command) (err error) {
	ctx, stop := untilSignal(command.Context())
	defer stop()
	defer runtime.KeepAlive(make([]byte, ballastBytes))
	if !o.child { // `quipu cluster` has given it every flag that it should have
		var fromVariables variableFlags
		if fromVariables, err = readFlagVariables(command.Flags(), os.Getenv); err != nil {
			return err
		}
		defer func() { err = fromVariables.explain(err) }()
	}
	config := o.config
	if config.Voters, err = parseVoters(o.voters); err != nil {
		return err
	}
	if config.ExplicitID = command.Flags().Changed("id"); !config.ExplicitID && len(config.Voters) > 0 {
		return errors.New("a member of a cluster needs an --id of 0 or more")
	} else if !config.ExplicitID {
		config.ID = loneID
	}
	config.Log = newLog(command.ErrOrStderr(), o.verbose)
	warnings := config.Log
	if o.child {
		go exitWithParent()
		config.Log = config.Log.With("on", config.ID)
		warnings = slog.New(slog.DiscardHandler) // the parent has given them
	}
	if config.Settings, err = o.settings.read(os.Environ(), warnings); err != nil {
		return reportEach(command, err)
	}
	if config.Listen == "" && config.Settings["listeners"] == "" {
		config.Listen = defaultListen
	}
	config.Ready = func(address string) {
		_, _ = fmt.Fprintf(command.OutOrStdout(), "Node %d is serving at %s\n", config.ID, address)
	}
	if o.cpuProfile != "" {
		return profiled(o.cpuProfile, func() error { return node.Run(ctx, config) })
	}
	return node.Run(ctx, config)
}

// untilSignal ends a context at the first Ctrl-C or SIGTERM, and leaves the
// second to end the process.
func untilSignal(parent context.Context) (context.Context, context.CancelFunc) {
	signal.Ignore(syscall.SIGPIPE) // a log reader that goes away must not take the node along
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func newLog(w io.Writer, verbose bool) *slog.Logger {
	level := slog.LevelInfo
	if verbose {
		level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}

// exitWithParent waits on a pipe that nobody writes to. The kernel closes its
// other end when the parent goes, even by SIGKILL, and the child goes likewise.
func exitWithParent() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

func profiled(path string, run func() error) error {
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--cpu-profile: %w", err)
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		err = run()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}

// parseVoters reads ID@HOST:PORT,... The addresses are for [node.Run] to check.
func parseVoters(list string) (map[int32]string, error) {
	voters := map[int32]string{}
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		idText, address, found := strings.Cut(item, "@")
		id, err := strconv.ParseInt(idText, 10, 32)
		if !found || err != nil {
			return nil, fmt.Errorf("--voters must list ID@HOST:PORT with commas between, not %q", item)
		}
		if _, twice := voters[int32(id)]; twice {
			return nil, fmt.Errorf("--voters lists node %d twice", id)
		}
		voters[int32(id)] = address
	}
	return voters, nil
}

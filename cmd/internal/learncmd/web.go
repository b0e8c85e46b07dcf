package learncmd

import (
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/exit"
	"quipu/sim/learn"
	"quipu/sim/learn/playground"
)

// defaultPort is fixed, so that one learner's link works on another's machine.
const defaultPort = 9640

// serve runs the playground until it is interrupted.
func (o *options) serve(command *cobra.Command, args []string) error {
	query, err := o.firstPage(command, args)
	if err != nil {
		return exit.Usage(err)
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", o.port))
	if err != nil {
		return fmt.Errorf("%w; choose another port with --port, or any with --port 0", err)
	}
	ctx, cancel := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	defer playground.Start(listener, slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil)))()
	link := url.URL{Scheme: "http", Host: listener.Addr().String(), Path: "/", RawQuery: query.Encode()}
	if _, err := fmt.Fprintf(command.OutOrStdout(), "The playground is at %s\nPress Ctrl-C to stop it.\n", &link); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// firstPage is the query of the link to the lesson or the script, if one is given.
func (o *options) firstPage(command *cobra.Command, args []string) (url.Values, error) {
	if len(args) > 0 {
		_, err := learn.Source(args[0])
		return url.Values{"lesson": args}, err
	}
	if o.script == "" {
		return nil, nil
	}
	source, err := o.readScript(command.InOrStdin())
	if err != nil {
		return nil, err
	}
	if _, err := learn.Parse(source); err != nil {
		return nil, fmt.Errorf("%s: %w", o.script, err)
	}
	text, _ := learn.Decode(source) // Parse has decoded it once.
	return url.Values{"script": {text}}, nil
}

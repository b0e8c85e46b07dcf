package nodecmd

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

const (
	// defaultHTTP is the HTTP port that the manual and the manifests give a node.
	defaultHTTP = "127.0.0.1:9644"
	// maxReasonBytes is far more than /readyz says.
	maxReasonBytes = 4 << 10
)

func newReady(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "ready [HOST:PORT]",
		Short: "Ask one node whether it is ready, as a container's health check",
		Long: `Ask a node's HTTP port, by default ` + defaultHTTP + `, for /readyz. Exit with 0 if the node
is ready, and otherwise with 1 and its reason. It needs no login, and speaks HTTPS if it
has --tls or --tls-ca. It is for an image that has no curl.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			address := append(args, defaultHTTP)[0]
			if _, _, err := net.SplitHostPort(address); err != nil || strings.ContainsAny(address, "/@") {
				return exit.Usage(fmt.Errorf("name the node's --http as HOST:PORT, not as %q", address))
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), options.Timeout)
			defer cancel()
			if err := askReadiness(ctx, &options.Security, address); err != nil {
				return err
			} else if options.JSON {
				return client.PrintJSON(cmd.OutOrStdout(), map[string]bool{"ready": true})
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "ready")
			return err
		},
	}
}

func askReadiness(ctx context.Context, security *client.Security, address string) error {
	config, err := security.TLSConfig()
	if err != nil {
		return err
	}
	scheme := "http://"
	if config != nil {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+address+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("asking %s%s: %w", scheme, address, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, maxReasonBytes)) // the status is answer enough
	return fmt.Errorf("%s answers %s: %s", address, response.Status, client.Safe(strings.TrimSpace(string(reason))))
}

package httpport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// A request must arrive within readTimeout, and its reply be taken within writeTimeout of that.
	readTimeout, writeTimeout = 10 * time.Second, 30 * time.Second
	idleTimeout               = 2 * time.Minute
)

// Config describes a port.
type Config struct {
	Listener net.Listener
	Handler  http.Handler
	// Hosts are the names by which the port may be called, besides localhost and addresses.
	// UnknownHost is what a request under any other name is told.
	Hosts       []string
	UnknownHost string
	// MaxHeaderBytes includes the URL.
	MaxConnections, MaxHeaderBytes int
	Log                            *slog.Logger
}

// Start serves the port until stop is called, which cancels the requests and leaves no goroutine behind.
func Start(config Config) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	connections := &connections{limit: config.MaxConnections}
	port := &http.Server{
		Handler: http.HandlerFunc(config.serve), MaxHeaderBytes: config.MaxHeaderBytes, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnState: connections.trackState,
		ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug), DisableGeneralOptionsHandler: true,
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := port.Serve(config.Listener); !errors.Is(err, http.ErrServerClosed) {
			config.Log.Error("the HTTP port has failed", "cause", err)
		}
	})
	return func() {
		cancel()
		_ = port.Close() // nothing can be done for a socket that will not close
		running.Wait()
		connections.open.Wait()
	}
}

func (c *Config) serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "+
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	switch {
	case !c.isKnownHost(r.Host):
		http.Error(w, c.UnknownHost, http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this port is read-only", http.StatusMethodNotAllowed)
	default:
		c.Handler.ServeHTTP(w, r)
	}
}

// isKnownHost checks the Host header against DNS rebinding. Another site's page can point its own name
// at this port, and the browser then lets it read the replies, but the request still carries that name.
func (c *Config) isKnownHost(header string) bool {
	host := strings.TrimSuffix((&url.URL{Host: header}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil || strings.EqualFold(host, "localhost") {
		return true
	}
	return host != "" && slices.ContainsFunc(c.Hosts, func(known string) bool { return strings.EqualFold(strings.TrimSuffix(known, "."), host) })
}

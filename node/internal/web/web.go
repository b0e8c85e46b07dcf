package web

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"quipu/core"
	"quipu/core/protocol/auth"
	"quipu/net/httpport"
	"quipu/node/internal/console"
	"quipu/node/internal/handle"
	"quipu/node/internal/metrics"
	"quipu/node/internal/survey"
)

// MaxConnections is room for a few scrapers and a dozen browsers.
const MaxConnections = 128

const (
	// maxHeaderBytes has room for a group's name, and the cookies of other things on the same host.
	maxHeaderBytes = 64 << 10
	// workTimeout is how long a reply may take to work out.
	workTimeout = 15 * time.Second
	// Scrapes and pages each have a semaphore of this size, so that neither can starve the other.
	maxConcurrentReplies = 2
)

// Config describes the port.
type Config struct {
	Listener net.Listener
	// TLS is nil for plain HTTP.
	TLS func() *tls.Config
	// TakesTokens says that a caller may log in with a bearer token.
	TakesTokens bool
	// Hosts are the names by which the port may be called, besides localhost and addresses.
	Hosts []string
	// Connections, unless it is 0, takes the place of [MaxConnections].
	Connections int
	// ClientLimit is how many connections the client port takes, for the metrics.
	ClientLimit int
	Log         *slog.Logger
}

type server struct {
	broker      *handle.Broker
	routes      *http.ServeMux
	surveyor    *survey.Surveyor
	history     survey.History
	clientLimit int
	takesTokens bool
}

// Start serves the port until stop is called, which leaves no goroutine behind.
func Start(config Config, broker *handle.Broker) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	s := newServer(config, broker)
	listener, scheme := config.Listener, "http"
	if config.TLS != nil {
		scheme = "https"
		listener = tls.NewListener(listener, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config.TLS(), nil }})
	}
	config.Log.Info("serving metrics and the console", "url", fmt.Sprintf("%s://%s", scheme, listener.Addr()))
	var running sync.WaitGroup
	running.Go(func() { s.history.Run(ctx, s.surveyor) })
	stopPort := httpport.Start(httpport.Config{
		Listener: listener, Handler: s, MaxConnections: cmp.Or(config.Connections, MaxConnections), MaxHeaderBytes: maxHeaderBytes, Log: config.Log,
		Hosts: config.Hosts, UnknownHost: "this node is not known by that name; if it should be, start it with --http-host NAME",
	})
	return func() {
		cancel()
		stopPort()
		running.Wait()
	}
}

func newServer(config Config, broker *handle.Broker) *server {
	s := &server{broker: broker, routes: http.NewServeMux(), surveyor: survey.NewSurveyor(broker), clientLimit: config.ClientLimit, takesTokens: config.TakesTokens}
	s.routes.Handle("/healthz", s.probe(func(*core.Broker) error { return nil }))
	s.routes.Handle("/readyz", s.probe((*core.Broker).Readiness))
	s.route("/metrics", make(chan struct{}, maxConcurrentReplies), s.metrics)
	pages := console.New(s.surveyor, &s.history)
	s.route("/static/{file}", nil, pages.Static)
	s.route("/", make(chan struct{}, maxConcurrentReplies), pages.Page)
	return s
}

// A responder writes a reply to a caller who has logged in, and gives its status and content type.
type responder func(out *bytes.Buffer, r *http.Request, caller *auth.Caller) (status int, contentType string)

const plainText = "text/plain; charset=utf-8"

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeoutCause(r.Context(), workTimeout, fmt.Errorf("the node did not answer within %v", workTimeout))
	defer cancel()
	s.routes.ServeHTTP(w, r.WithContext(ctx))
}

// route serves a pattern to callers who have logged in. The semaphore, unless it is nil, limits the
// replies built at once.
func (s *server) route(pattern string, semaphore chan struct{}, respond responder) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		caller, ok := s.authenticate(w, r)
		if !ok {
			return
		}
		var out bytes.Buffer
		status, contentType := func() (int, string) {
			if semaphore != nil {
				select {
				case semaphore <- struct{}{}:
					defer func() { <-semaphore }()
				case <-r.Context().Done():
					return unavailable(&out, errors.New("the port is busy"))
				}
			}
			return respond(&out, r, caller)
		}()
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = out.WriteTo(w) // a reader may go away
	})
}

func unavailable(out *bytes.Buffer, err error) (int, string) {
	fmt.Fprintln(out, err)
	return http.StatusServiceUnavailable, plainText
}

// probe serves a health check. The check runs on the event loop, so a reply also shows that the loop is
// alive. It needs no login: a supervisor has none, and a node that is not ready could not verify one.
func (s *server) probe(check func(*core.Broker) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		notReady, err := handle.Read(r.Context(), s.broker, check)
		if err = errors.Join(notReady, err); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", plainText)
		_, _ = fmt.Fprintln(w, "ok") // a reader may go away
	}
}

func (s *server) metrics(out *bytes.Buffer, r *http.Request, caller *auth.Caller) (int, string) {
	if err := caller.Require(auth.Describe, auth.Cluster); err != nil {
		fmt.Fprintln(out, err)
		return http.StatusForbidden, plainText
	}
	if err := metrics.Write(r.Context(), out, s.surveyor, caller, s.clientLimit); err != nil {
		return unavailable(out, err)
	}
	return http.StatusOK, metrics.ContentType
}

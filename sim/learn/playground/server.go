package playground

import (
	"bytes"
	"embed"
	"html/template"
	"log/slog"
	"net"
	"net/http"

	"quipu/net/httpport"
	"quipu/sim/learn"
)

// The limits of the port, which docs/lessons.md lists.
const (
	maxConnections = 32
	// maxHeaderBytes has room for the longest URL that Chromium sends, so that an oversized
	// script reaches the parser and gets its error.
	maxHeaderBytes = 2<<20 + 64<<10
	maxPlays       = 2 // at once
)

//go:embed page
var files embed.FS

// Start serves the playground until stop is called.
func Start(listener net.Listener, log *slog.Logger) (stop func()) {
	s := &server{
		page:  template.Must(template.New("page.html").Funcs(template.FuncMap{"link": link, "explain": explain}).ParseFS(files, "page/*.html")),
		plays: make(chan struct{}, maxPlays),
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/{$}", s.servePage)
	for _, name := range []string{"page.css", "page.js", "icon.svg"} {
		routes.HandleFunc("/static/"+name, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, "page/"+name) })
	}
	return httpport.Start(httpport.Config{
		Listener: listener, Handler: routes, MaxConnections: maxConnections, MaxHeaderBytes: maxHeaderBytes, Log: log,
		UnknownHost: "the playground answers only to localhost, or to its address",
	})
}

type server struct {
	page *template.Template
	// plays is a semaphore.
	plays chan struct{}
}

func (s *server) servePage(w http.ResponseWriter, r *http.Request) {
	// Another site may link to a scene, but not keep the processor busy with images that are scenes.
	if r.Header.Get("Sec-Fetch-Site") == "cross-site" && r.Header.Get("Sec-Fetch-Dest") != "document" {
		http.Error(w, "another site can only link to the playground", http.StatusForbidden)
		return
	}
	asked, err := parseRequest(r.URL.RawQuery)
	if err == nil && asked.added && len(asked.script) <= learn.MaxScriptBytes {
		http.Redirect(w, r, asked.linkTo(asked.script), http.StatusSeeOther)
		return
	}
	var out bytes.Buffer
	status := func() int {
		select {
		case s.plays <- struct{}{}:
			defer func() { <-s.plays }()
		case <-r.Context().Done():
			return http.StatusServiceUnavailable
		}
		v := newView(asked, err)
		if err := s.page.Execute(&out, v); err != nil {
			panic(err) // The template is wrong. The HTTP server logs this, and goes on.
		}
		if v.Refused {
			return http.StatusBadRequest
		}
		return http.StatusOK
	}()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // A reader may go away.
}

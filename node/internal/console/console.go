// Package console draws the read-only pages of a node's HTTP port.
//
// A page is made on the server, from a survey of the cluster, by a template that
// escapes everything. Its one script only fetches the same page again, and says how old it is.
// Each page shows what the caller could have learnt at the client port, and no more.
//
// What could not be found out is shown as unknown, and never as zero or as healthy.
package console

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/protocol/auth"
	"quipu/node/internal/survey"
)

const (
	// pageRows is the length of a list's page.
	pageRows = 100
	// refreshSeconds is for a small cluster: see [survey.Survey.Cost].
	refreshSeconds = 2
)

//go:embed pages static
var files embed.FS

// templates are parsed for the first page, and not as the node starts.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions()).ParseFS(files, "pages/*.html"))
})

// Console is one node's pages.
type Console struct {
	surveyor *survey.Surveyor
	history  *survey.History
}

// New makes a console that takes its charts from the history.
func New(surveyor *survey.Surveyor, history *survey.History) *Console {
	return &Console{surveyor, history}
}

// pageRequest is one request for a page. The templates have it as their root.
type pageRequest struct {
	*survey.Survey
	history *survey.History
	caller  *auth.Caller
	query   url.Values
	// statuses has the nodes' answers, once askNodeStatuses has been called.
	statuses survey.Answers

	Title, Section string
	// User is empty if the node does not authenticate.
	User string
	// Refresh is in seconds, and 0 for a page that stays as it is.
	Refresh int
	// NotReady is the complaint of /readyz, unless that is the loss of the controller.
	NotReady error
	Page     any
}

// A mistake is an error that is the request's own, with its status.
type requestError struct {
	error
	status int
}

func notFound(format string, args ...any) error {
	return requestError{fmt.Errorf(format, args...), http.StatusNotFound}
}

func statusOf(err error) int {
	if m, ok := errors.AsType[requestError](err); ok {
		return m.status
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) {
		return http.StatusForbidden
	}
	return http.StatusServiceUnavailable
}

// Page writes the page that the request names, or one that says why it cannot.
func (c *Console) Page(out *bytes.Buffer, r *http.Request, caller *auth.Caller) (status int, contentType string) {
	v := &pageRequest{history: c.history, caller: caller, query: r.URL.Query()}
	if caller != nil {
		v.User = caller.Principal()
	}
	name, status := "", http.StatusOK
	var err error
	v.Survey, err = survey.Begin(r.Context(), c.surveyor)
	if v.Refresh = refreshSeconds * v.SlowdownFactor(); err == nil {
		if !v.LostController() {
			v.NotReady = v.Readiness()
		}
		name, err = v.route(r.URL.Path)
	}
	if err != nil {
		name, status, v.Page = "error", statusOf(err), err.Error()
		v.Title = http.StatusText(status)
	}
	if err := templates().ExecuteTemplate(out, name+".html", v); err != nil {
		out.Reset()
		fmt.Fprintln(out, err)
		return http.StatusInternalServerError, "text/plain; charset=utf-8"
	}
	return status, "text/html; charset=utf-8"
}

// route fills in the page at a path, and names its template.
func (v *pageRequest) route(path string) (name string, err error) {
	words := strings.Split(strings.Trim(path, "/"), "/")
	switch v.Section = words[0]; {
	case path == "/":
		v.buildOverviewPage()
		return "overview", nil
	case v.Section == "topics" && len(words) == 1:
		return "topics", v.buildTopicsPage()
	case v.Section == "topics" && len(words) == 2:
		return "topic", v.buildTopicPage(words[1])
	case v.Section == "topics" && len(words) == 3 && words[2] == "records":
		return "records", v.buildRecordsPage(words[1])
	case v.Section == "groups" && len(words) == 1 && v.query.Has("id"): // an id can be any bytes, so it is no part of the path
		return "group", v.buildGroupPage(v.query.Get("id"))
	case v.Section == "groups" && len(words) == 1:
		return "groups", v.buildGroupsPage()
	case v.Section == "dead-letters" && len(words) == 1:
		return "letters", v.buildLettersPage()
	}
	v.Refresh = 0
	return "", notFound("there is no such page")
}

// Static writes one of the files that the pages use.
func (*Console) Static(out *bytes.Buffer, r *http.Request, _ *auth.Caller) (status int, contentType string) {
	name := r.PathValue("file")
	content, err := files.ReadFile("static/" + name)
	if err != nil {
		out.WriteString("there is no such file\n")
		return http.StatusNotFound, "text/plain; charset=utf-8"
	}
	out.Write(content)
	return http.StatusOK, map[string]string{".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}[path.Ext(name)] + "; charset=utf-8"
}

func (v *pageRequest) mayDescribeTopic(name string) bool {
	return v.caller.May(auth.Describe, auth.Topic(name))
}

func (v *pageRequest) mayReadTopic(name string) bool {
	return v.caller.May(auth.Read, auth.Topic(name))
}

// SeesCluster reports whether the caller may know of disks, traffic and what logs take, by the rule of DescribeLogDirs.
func (v *pageRequest) SeesCluster() bool { return v.caller.May(auth.Describe, auth.Cluster) }

// numberParameter reads a parameter that may be left out.
func (v *pageRequest) numberParameter(name string, otherwise int64) (int64, error) {
	text := strings.ReplaceAll(strings.TrimSpace(v.query.Get(name)), ",", "") // as the pages print it
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 63)
	if err != nil || n < 0 {
		return 0, requestError{fmt.Errorf("%s must be a whole number from 0, not %.40q", name, text), http.StatusBadRequest}
	}
	return n, nil
}

// Search is what the list is filtered by.
func (v *pageRequest) Search() string { return strings.TrimSpace(v.query.Get("q")) }

// SortsByName reports that the request wants a list without trouble first.
func (v *pageRequest) SortsByName() bool { return v.query.Get("sort") == "name" }

func (v *pageRequest) matchesSearch(name string) bool {
	search := v.Search()
	return search == "" || strings.Contains(strings.ToLower(name), strings.ToLower(search))
}

// pager is a place in a long list.
type pager struct {
	First, Last, Total int
	// These are links, or empty.
	Previous, Next string
}

// paginate gives the part of a list that the request asks for, or else the last.
func paginate[T any](v *pageRequest, list []T) ([]T, pager, error) {
	asked, err := v.numberParameter("page", 1)
	pages := max((len(list)+pageRows-1)/pageRows, 1)
	page := int(min(max(asked, 1), int64(pages)))
	p := pager{First: (page-1)*pageRows + 1, Last: min(page*pageRows, len(list)), Total: len(list)}
	link := func(page int) string {
		query := url.Values{"page": {strconv.Itoa(page)}}
		for _, kept := range []string{"q", "id", "sort"} {
			if v.query.Has(kept) {
				query.Set(kept, v.query.Get(kept))
			}
		}
		return "?" + query.Encode()
	}
	if page > 1 {
		p.Previous = link(page - 1)
	}
	if page < pages {
		p.Next = link(page + 1)
	}
	return list[p.First-1 : p.Last], p, err
}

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
	// refreshSeconds is for a small cluster: see [survey.Survey.SlowdownFactor].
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

// pageRequest is one request for a page. It is the root value of every template.
type pageRequest struct {
	*survey.Survey
	history *survey.History
	caller  *auth.Caller
	query   url.Values
	// statuses has the nodes' answers, once askNodeStatuses has been called.
	statuses survey.Answers
	// status is the reply's, unless building the page fails.
	status int

	Title, Section string
	// User is empty if the node does not authenticate.
	User string
	// Refresh is in seconds, and 0 for a page that stays as it is.
	Refresh int
	// NotReady is the error of /readyz. It is nil if the node has lost the controller, which has a notice of its own.
	NotReady error
	Page     any
}

// A requestError is the caller's mistake, with the HTTP status to answer it with.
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
	req := &pageRequest{history: c.history, caller: caller, query: r.URL.Query(), status: http.StatusOK}
	if caller != nil {
		req.User = caller.Principal()
	}
	var name string
	var err error
	req.Survey, err = survey.Begin(r.Context(), c.surveyor)
	if req.Refresh = refreshSeconds * req.SlowdownFactor(); err == nil {
		if !req.LostController() {
			req.NotReady = req.Readiness()
		}
		name, err = req.route(r.URL.Path)
	}
	if err != nil {
		name, req.status, req.Page = "error", statusOf(err), err.Error()
		req.Title = http.StatusText(req.status)
	}
	if err := templates().ExecuteTemplate(out, name+".html", req); err != nil {
		out.Reset()
		fmt.Fprintln(out, err)
		return http.StatusInternalServerError, "text/plain; charset=utf-8"
	}
	return req.status, "text/html; charset=utf-8"
}

// route fills in the page at a path, and names its template.
func (req *pageRequest) route(path string) (name string, err error) {
	words := strings.Split(strings.Trim(path, "/"), "/")
	switch req.Section = words[0]; {
	case path == "/":
		return "overview", req.buildOverviewPage()
	case req.Section == "topics" && len(words) == 1:
		return "topics", req.buildTopicsPage()
	case req.Section == "topics" && len(words) == 2:
		return "topic", req.buildTopicPage(words[1])
	case req.Section == "topics" && len(words) == 3 && words[2] == "records":
		return "records", req.buildRecordsPage(words[1])
	case req.Section == "topics" && len(words) == 3 && words[2] == "search":
		return "search", req.buildSearchPage(words[1])
	case req.Section == "groups" && len(words) == 1 && req.query.Has("id"): // an id can be any bytes, so it is no part of the path
		return "group", req.buildGroupPage(req.query.Get("id"))
	case req.Section == "groups" && len(words) == 1:
		return "groups", req.buildGroupsPage()
	case req.Section == "dead-letters" && len(words) == 1:
		return "letters", req.buildLettersPage()
	}
	req.Refresh = 0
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

func (req *pageRequest) mayDescribeTopic(name string) bool {
	return req.caller.May(auth.Describe, auth.Topic(name))
}

func (req *pageRequest) mayReadTopic(name string) bool {
	return req.caller.May(auth.Read, auth.Topic(name))
}

// SeesCluster reports whether the caller may know of disks, traffic and what logs take, by the rule of DescribeLogDirs.
func (req *pageRequest) SeesCluster() bool { return req.caller.May(auth.Describe, auth.Cluster) }

// numberParameter reads a parameter that may be left out.
func (req *pageRequest) numberParameter(name string, otherwise int64) (int64, error) {
	text := strings.ReplaceAll(strings.TrimSpace(req.query.Get(name)), ",", "") // as the pages print it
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
func (req *pageRequest) Search() string { return strings.TrimSpace(req.query.Get("q")) }

func (req *pageRequest) matchesSearch(name string) bool {
	search := req.Search()
	return search == "" || strings.Contains(strings.ToLower(name), strings.ToLower(search))
}

// pager is a place in a long list.
type pager struct {
	First, Last, Total int
	// These are links, or empty.
	Previous, Next string
}

// paginate gives the part of a list that the request asks for, or else the last.
func paginate[T any](req *pageRequest, list []T) ([]T, pager, error) {
	asked, err := req.numberParameter("page", 1)
	pages := max((len(list)+pageRows-1)/pageRows, 1)
	page := int(min(max(asked, 1), int64(pages)))
	p := pager{First: (page-1)*pageRows + 1, Last: min(page*pageRows, len(list)), Total: len(list)}
	if page > 1 {
		p.Previous = req.link("page", strconv.Itoa(page-1))
	}
	if page < pages {
		p.Next = req.link("page", strconv.Itoa(page+1))
	}
	return list[p.First-1 : p.Last], p, err
}

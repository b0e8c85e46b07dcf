package harness

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// A Site is a node's HTTP port, as some caller uses it.
type Site struct {
	URL string
	// Prepare, unless it is nil, may change each request.
	Prepare func(*http.Request)
	// Transport is nil for plain HTTP.
	Transport *http.Transport

	t testing.TB
}

// Sites gives each node an HTTP port, from its next start.
func (c *Cluster) Sites() []Site {
	first, sites := Ports(c.t, len(c.Nodes)), make([]Site, len(c.Nodes))
	for i, node := range c.Nodes {
		node.Flags = append(node.Flags, "--http", Address(first+i))
		sites[i] = NewSite(c.t, "http://"+Address(first+i))
	}
	return sites
}

// NewSite is the port at a URL without a path.
func NewSite(t testing.TB, url string) Site { return Site{URL: url, t: t} }

// As is the site for a caller with a password.
func (s Site) As(user, password string) Site {
	s.Prepare = func(r *http.Request) { r.SetBasicAuth(user, password) }
	return s
}

// Get fetches a path on a new connection. If there is no reply, the status is 0 and the body says why.
func (s Site) Get(path string) (status int, body string) {
	request, err := http.NewRequestWithContext(Context(s.t), http.MethodGet, s.URL+path, nil)
	if err != nil {
		return 0, err.Error()
	}
	if request.Close = true; s.Prepare != nil {
		s.Prepare(request)
	}
	if s.Transport == nil {
		s.Transport = &http.Transport{}
	}
	response, err := s.Transport.RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

func (s Site) check(path string, want int, phrases []string) (string, error) {
	status, body := s.Get(path)
	if status != want {
		return body, fmt.Errorf("%s gave status %d, not %d:\n%s", path, status, want, tail(body))
	}
	for _, phrase := range phrases {
		if !strings.Contains(body, phrase) {
			return body, fmt.Errorf("%s lacks %q:\n%s", path, phrase, tail(body))
		}
	}
	return body, nil
}

// Expect fails the test unless a path has the status and the phrases. It returns the body.
func (s Site) Expect(path string, status int, phrases ...string) string {
	s.t.Helper()
	body, err := s.check(path, status, phrases)
	if err != nil {
		s.t.Error(err)
	}
	return body
}

// Await is Expect for something that is yet to happen.
func (s Site) Await(path string, status int, phrases ...string) (body string) {
	s.t.Helper()
	Eventually(s.t, s.URL+path, func() (err error) {
		body, err = s.check(path, status, phrases)
		return err
	})
	return body
}

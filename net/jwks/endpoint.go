package jwks

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"quipu/core/base/settings"
	"quipu/net/keys"
)

const (
	// fetchTimeout is half the default of sasl.login.timeout.ms, so that a login which waits for a fetch is still answered.
	fetchTimeout = 5 * time.Second
	maxRedirects = 5
)

// endpoint is where a key set is: in a file, or else at a URL.
type endpoint struct {
	path, url string
	client    *http.Client
}

// newEndpoint does not quote the URL in its errors, since one that it refuses may hold a password.
func newEndpoint(config settings.JWKS) (*endpoint, error) {
	u, err := url.Parse(config.URL)
	if err != nil {
		return nil, errors.New("it is not a URL")
	}
	if u.Scheme == "file" {
		if u.Host != "" && u.Host != "localhost" {
			return nil, errors.New("a file's URL is file:///absolute/path, or file:relative/path")
		}
		return &endpoint{path: cmp.Or(u.Path, u.Opaque)}, nil
	}
	if err := checkURL(u, config.AllowHTTP); err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
	if config.Truststore != "" {
		if transport.TLSClientConfig.RootCAs, err = keys.Pool(config.Truststore); err != nil {
			return nil, fmt.Errorf("its truststore.location: %w", err)
		}
	}
	return &endpoint{url: config.URL, client: &http.Client{
		Transport: transport, Timeout: fetchTimeout,
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if len(earlier) > maxRedirects {
				return fmt.Errorf("there are over %d redirects", maxRedirects)
			}
			if u.Scheme == "https" && next.URL.Scheme != "https" {
				return errors.New("a redirect leaves https")
			}
			return checkURL(next.URL, config.AllowHTTP)
		},
	}}, nil
}

func checkURL(u *url.URL, allowHTTP bool) error {
	address, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	switch {
	case u.Scheme != "https" && u.Scheme != "http" || u.Host == "":
		return errors.New("it must begin with https://, or with file: for a file")
	case u.User != nil:
		return errors.New("it must not hold a user or a password, since settings are shown to clients")
	case u.Scheme == "http" && !allowHTTP && !address.IsLoopback() && !strings.EqualFold(u.Hostname(), "localhost"):
		return errors.New("it is plain HTTP beyond loopback, so whoever can change its answer can log in as anyone: " +
			"use https, or set sasl.oauthbearer.jwks.endpoint.allow.http=true")
	}
	return nil
}

func (e *endpoint) isFile() bool { return e.client == nil }

func (e *endpoint) fetch(ctx context.Context) ([]key, error) {
	if e.isFile() {
		file, err := os.Open(e.path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		return readKeys(file)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := e.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the answer has status %d", response.StatusCode)
	}
	return readKeys(response.Body)
}

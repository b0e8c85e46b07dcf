package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// isolate keeps the user's own keys and endpoint out of a test.
func isolate(t *testing.T, variables ...string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	for _, entry := range variables {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

func mustOpen(t *testing.T, url string) *Store {
	t.Helper()
	store, err := Open(url, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func names(t *testing.T, store *Store, folder string) (listed []string) {
	t.Helper()
	if err := store.List(t.Context(), folder, func(o Object) { listed = append(listed, fmt.Sprint(o.Name, " ", o.Size)) }); err != nil {
		t.Fatal(err)
	}
	return slices.Sorted(slices.Values(listed))
}

func TestAFolderKeepsObjectsForItsOwnerAlone(t *testing.T) {
	root := filepath.Join(t.TempDir(), "a b", "new")
	store, ctx := mustOpen(t, "file://"+root), t.Context()
	if listed := names(t, store, "data"); len(listed) > 0 {
		t.Errorf("a folder that is not there has %v", listed)
	}
	if err := errors.Join(store.Put(ctx, "data/run/1", []byte("abcdef")), store.Put(ctx, "data/2", []byte("g")), store.Put(ctx, "database", []byte("h"))); err != nil {
		t.Fatal(err)
	}
	if listed := names(t, store, "data"); !slices.Equal(listed, []string{"data/2 1", "data/run/1 6"}) {
		t.Errorf("the listing is %v", listed)
	}
	for _, name := range []string{"", "data/run", "data/run/1"} {
		if info, err := os.Stat(filepath.Join(root, name)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%q: %v, %v", name, info.Mode(), err)
		}
	}
	part := make([]byte, 3)
	if err := store.ReadAt(ctx, "data/run/1", 3, part); err != nil || string(part) != "def" {
		t.Errorf("read %q, %v", part, err)
	}
	if short, missing := store.ReadAt(ctx, "data/run/1", 4, part), store.ReadAt(ctx, "data/3", 0, part); !errors.Is(short, ErrShort) || !errors.Is(missing, ErrNotFound) {
		t.Errorf("past the end: %v; of no object: %v", short, missing)
	}
	if err := errors.Join(store.Delete(ctx, "data/run/1"), store.Delete(ctx, "data/run/1"), store.Delete(ctx, "database")); err != nil {
		t.Error(err)
	}
	if left, _ := filepath.Glob(filepath.Join(root, "*", "*")); len(left) != 1 {
		t.Errorf("after the deletions there is %v", left)
	}
	for _, name := range []string{"../outside", "/etc/x", "data/../../x", "", "."} {
		if err := store.Put(ctx, name, nil); err == nil {
			t.Errorf("%q is taken for a name", name)
		}
	}
}

// stuck is a store whose calls end only with the test. Its listing first gives some pages, each after a while.
type stuck struct{ released chan struct{} }

func (s stuck) wait() error                                         { <-s.released; return io.EOF }
func (s stuck) put(context.Context, string, []byte) error           { return s.wait() }
func (s stuck) readAt(context.Context, string, int64, []byte) error { return s.wait() }
func (s stuck) delete(context.Context, string) error                { return s.wait() }

func (s stuck) list(context.Context, string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for range 3 * listPage {
			time.Sleep(50 * time.Millisecond)
			yield(Object{}, nil)
		}
		yield(Object{}, s.wait())
	}
}

func TestEveryCallGivesUpOnAStoreThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := stuck{make(chan struct{})}
		defer close(backend.released)
		store, ctx, listed := &Store{backend: backend, timeout: time.Minute}, t.Context(), 0
		for _, c := range []struct {
			call func() error
			want time.Duration
		}{
			{func() error { return store.Put(ctx, "a", make([]byte, 10*slowestRate)) }, 70 * time.Second},
			{func() error { return store.ReadAt(ctx, "a", 0, make([]byte, 1)) }, time.Minute},
			{func() error { return store.Delete(ctx, "a") }, time.Minute},
			{func() error { return store.List(ctx, "a", func(Object) { listed++ }) }, 210 * time.Second},
		} {
			began := time.Now()
			if err := c.call(); err == nil || !strings.Contains(err.Error(), "has not answered") || time.Since(began) != c.want {
				t.Errorf("after %v, and not %v: %v", time.Since(began), c.want, err)
			}
		}
		if listed != 3*listPage {
			t.Errorf("a slow listing gave %d objects", listed)
		}
	})
}

func TestAURLOrKeysThatCannotWorkAreRefusedWithoutARequest(t *testing.T) {
	isolate(t)
	for url, phrase := range map[string]string{
		"backups": "neither file:", "https://example/x": "neither file:", "file://backups": "absolute path", "file:backups": "absolute path", "file:///a#b": "%23",
		"s3://id:hush@bucket": "must not hold keys", "s3://id:hush@bucket/%zz": "cannot be read", "s3://": "is no bucket", "s3://localhost/x?endpiont=y": `"endpiont"`,
		"s3://bucket?endpoint=localhost:9000": "http://HOST", "s3://bucket?credentials=x": "only choice", "s3://bucket/x": "no keys for S3",
	} {
		if _, err := Open(url, time.Second); err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestABucketIsReachedAsTheVariablesAndTheURLSay(t *testing.T) {
	requests := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, scope, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		parts := append(strings.Split(scope, "/"), "", "")
		requests <- strings.TrimSpace(fmt.Sprintln(r.URL.Path, parts[0], parts[2], r.Header.Get("X-Amz-Security-Token")))
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>")
	}))
	defer server.Close()
	profiles := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(profiles, []byte("[default]\r\naws_access_key_id = usual\r\naws_secret_access_key = s\r\n[other]\r\naws_access_key_id = chosen\r\naws_secret_access_key = s\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, given := range map[string][]string{
		"/bucket/a/b/name id north token": {"s3://bucket/a/b/", "AWS_ENDPOINT_URL=" + server.URL, "AWS_REGION=north", "AWS_ACCESS_KEY_ID=id\n", "AWS_SECRET_ACCESS_KEY=s", "AWS_SESSION_TOKEN=token"},
		"/bucket/name usual south":        {"s3://bucket?region=south&endpoint=" + server.URL, "AWS_REGION=north", "AWS_SHARED_CREDENTIALS_FILE=" + profiles},
		"/bucket/name chosen west":        {"s3://bucket/", "AWS_ENDPOINT_URL_S3=" + server.URL + "/", "AWS_DEFAULT_REGION=west", "AWS_SHARED_CREDENTIALS_FILE=" + profiles, "AWS_PROFILE=other"},
	} {
		isolate(t, given[1:]...)
		store := mustOpen(t, given[0])
		if endpoint := store.backend.(*bucket).client.EndpointURL().String(); endpoint != server.URL {
			t.Fatalf("%v has the endpoint %s", given, endpoint)
		}
		err := store.ReadAt(t.Context(), "name", 0, make([]byte, 1))
		if got := <-requests; got != want || err == nil || !strings.Contains(err.Error(), server.Listener.Addr().String()+" answers AccessDenied") {
			t.Errorf("%v asked for %q, and not %q: %v", given, got, want, err)
		}
	}
}

package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// user is also the group. It is the one that distroless images call nonroot.
	user       = 65532
	binaryPath = "/usr/local/bin/quipu"
	dataPath   = "/var/lib/quipu"
	// authoritiesPath is the first place where Go looks.
	authoritiesPath = "/etc/ssl/certs/ca-certificates.crt"
)

// file is one of the image's. A path that ends in a slash is a folder's.
type file struct {
	path    string
	mode    int64
	owner   int
	content []byte
}

// buildImage puts a binary on an otherwise empty file system. The same binary always gives the same image.
func buildImage(binary string) (v1.Image, error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	built := map[string]string{}
	for _, setting := range info.Settings {
		built[setting.Key] = setting.Value
	}
	if built["GOOS"] != "linux" || built["CGO_ENABLED"] != "0" {
		return nil, fmt.Errorf("%s must be built with GOOS=linux and CGO_ENABLED=0: the image has no C library", binary)
	}
	program, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	layer, err := newLayer([]file{
		{path: "/etc/", mode: 0o755},
		{path: "/etc/passwd", mode: 0o644, content: fmt.Appendf(nil, "root:x:0:0::/:/sbin/nologin\nquipu:x:%d:%[1]d::%s:/sbin/nologin\n", user, dataPath)},
		{path: "/etc/group", mode: 0o644, content: fmt.Appendf(nil, "root:x:0:\nquipu:x:%d:\n", user)},
		{path: "/etc/ssl/", mode: 0o755},
		{path: "/etc/ssl/certs/", mode: 0o755},
		{path: authoritiesPath, mode: 0o644, content: authorities()},
		{path: "/tmp/", mode: 0o1777},
		{path: "/usr/", mode: 0o755},
		{path: "/usr/local/", mode: 0o755},
		{path: "/usr/local/bin/", mode: 0o755},
		{path: binaryPath, mode: 0o755, content: program},
		{path: "/var/", mode: 0o755},
		{path: "/var/lib/", mode: 0o755},
		// A new Docker volume takes over this owner and mode. OpenShift runs any user in the group root.
		{path: dataPath + "/", mode: 0o770, owner: user},
	})
	if err != nil {
		return nil, err
	}
	committed, err := time.Parse(time.RFC3339, built["vcs.time"])
	if err != nil { // the build knew nothing of git
		committed = time.Unix(0, 0).UTC()
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: built["GOARCH"], Created: v1.Time{Time: committed}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       fmt.Sprintf("%d:%[1]d", user), // by number, or Kubernetes cannot tell that it is not root
			Entrypoint: []string{binaryPath}, Cmd: []string{"serve"}, WorkingDir: "/", StopSignal: "SIGTERM",
			Env:          []string{"PATH=/usr/local/bin", "QUIPU_DATA=" + dataPath},
			Volumes:      map[string]struct{}{dataPath: {}},
			ExposedPorts: map[string]struct{}{"9092/tcp": {}, "9644/tcp": {}},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "quipu",
				"org.opencontainers.image.version":  info.Main.Version,
				"org.opencontainers.image.revision": built["vcs.revision"],
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// authorities are Mozilla's, for an issuer of tokens, an object store or a source cluster with a public certificate.
// They come from a module that go.sum pins: the building machine's own might include its company's.
func authorities() (file []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a file cannot say that one is trusted only for older certificates
			file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return file
}

func newLayer(files []file) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		// The writer takes a name that ends in a slash for a folder's.
		header := &tar.Header{Name: strings.TrimPrefix(f.path, "/"), Mode: f.mode, Uid: f.owner, Size: int64(len(f.content)), ModTime: time.Unix(0, 0)}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}

package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"quipu/fuzz/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// deployed is the path of a file in docs/deploy.
func deployed(t *testing.T, name string) string {
	return filepath.Join(harness.Root(t), "docs", "deploy", name)
}

func readDeployed(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(deployed(t, name))
	check(t, err)
	return content
}

// loadedImage is what an engine gets from the archive.
type loadedImage struct {
	size    int64
	config  v1.Config
	headers []*tar.Header
	content map[string][]byte
}

var (
	loading sync.Mutex
	loaded  *loadedImage
)

// loadImage writes the archive and reads it back, once for all tests.
func loadImage(t *testing.T) *loadedImage {
	t.Helper()
	if runtime.GOOS != "linux" || os.Getenv("CGO_ENABLED") != "0" {
		t.Skip("the image needs a binary for Linux, built with CGO_ENABLED=0 as by `make test`")
	}
	loading.Lock()
	defer loading.Unlock()
	if loaded != nil {
		return loaded
	}
	path := filepath.Join(t.TempDir(), "image.tar")
	check(t, writeArchive(harness.Binary(t), "quipu:latest", path))
	archive, err := os.Stat(path)
	check(t, err)
	image, err := tarball.ImageFromPath(path, nil)
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	l := &loadedImage{size: archive.Size(), config: config.Config, content: map[string][]byte{}}
	flat := mutate.Extract(image)
	defer func() { _ = flat.Close() }()
	for files := tar.NewReader(flat); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			loaded = l
			return l
		}
		check(t, err)
		header.Name = filepath.Join("/", header.Name)
		l.headers = append(l.headers, header)
		l.content[header.Name], err = io.ReadAll(files)
		check(t, err)
	}
}

func TestTheImageIsSmallAndItsUserCanWriteOnlyItsData(t *testing.T) {
	t.Parallel()
	image := loadImage(t)
	if binary := int64(len(image.content[image.config.Entrypoint[0]])); binary == 0 || image.size > binary*2/3 {
		t.Errorf("the archive has %d bytes, for a binary of %d", image.size, binary)
	}
	if image.config.User != "65532:65532" {
		t.Errorf("the user is %q", image.config.User)
	}
	var writable []string
	for _, header := range image.headers {
		if header.Uid == user || header.Gid == user || header.Mode&0o002 != 0 {
			writable = append(writable, header.Name)
		}
	}
	if slices.Sort(writable); !slices.Equal(writable, []string{"/tmp", dataPath}) {
		t.Errorf("the user can write %v", writable)
	}
	pem := image.content[authoritiesPath]
	if count := bytes.Count(pem, []byte("BEGIN CERTIFICATE")); !x509.NewCertPool().AppendCertsFromPEM(pem) || count < 50 {
		t.Errorf("%s has %d authorities", authoritiesPath, count)
	}
}

func TestOnlyAGoProgramGoesIntoTheImage(t *testing.T) {
	if _, err := buildImage(deployed(t, "make-secrets")); err == nil {
		t.Error("a script was taken for the binary")
	}
}

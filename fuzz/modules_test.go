package fuzz

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var requirement = regexp.MustCompile(`(?m)^\t(\S+) (v\S+)`)

// requirements gives the version of each module that a go.mod lists.
func requirements(t *testing.T, path string) map[string]string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	versions := map[string]string{}
	for _, match := range requirement.FindAllStringSubmatch(string(text), -1) {
		versions[match[1]] = match[2]
	}
	return versions
}

func TestImportersGetNoLibraryOfTheseTests(t *testing.T) {
	testOnly := regexp.MustCompile(`^github\.com/(chromedp/|lib/pq|IBM/sarama|segmentio/|prometheus/|google/go-containerregistry)`)
	for module := range requirements(t, "../go.mod") {
		if testOnly.MatchString(module) {
			t.Errorf("the top go.mod requires %s: a test that needs it belongs under fuzz", module)
		}
	}
}

func TestImportersCompileNoLibraryOfTheCommand(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", "quipu/node/worker", "quipu/node/nodetest", "quipu/node/simtest").Output()
	if err != nil || !strings.Contains(string(packages), "quipu/disk/osdisk") {
		t.Fatalf("listing the packages: %v", err)
	}
	if found := regexp.MustCompile(`github\.com/minio/.*|quipu/disk/objectstore`).Find(packages); found != nil {
		t.Errorf("those who import a package under node would compile %s", found)
	}
}

// `make test` runs the top module's tests from this one, so they get this module's versions.
func TestBothModulesUseTheSameVersions(t *testing.T) {
	top := requirements(t, "../go.mod")
	for module, version := range requirements(t, "go.mod") {
		if shipped, shared := top[module]; shared && shipped != version {
			t.Errorf("%s is tested at %s, and built at %s", module, version, shipped)
		}
	}
}

package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// progress keeps each verdict in a file as it comes, so that a run can be resumed.
type progress struct {
	file     *os.File
	mutex    sync.Mutex
	verdicts map[string]verdict
}

// openProgress names its file after the runner's bytes, which change with any code and with the mutants drawn.
func openProgress(folder, runner string, lastSeed int, quick bool) (*progress, error) {
	binary, err := os.ReadFile(runner)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(folder, fmt.Sprintf("%.8x-%d-%t.json", sha256.Sum256(binary), lastSeed, quick))
	p := &progress{verdicts: map[string]verdict{}}
	if p.file, err = os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644); err != nil {
		return nil, err
	}
	saved, err := os.ReadFile(path)
	for line := range bytes.Lines(saved) {
		if v := (verdict{}); json.Unmarshal(line, &v) == nil { // A line that a kill cut short is tried again.
			p.verdicts[v.Mutant] = v
		}
	}
	return p, err
}

func (p *progress) add(v verdict) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.verdicts[v.Mutant] = v
	return json.NewEncoder(p.file).Encode(v)
}

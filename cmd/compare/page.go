package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The page's text between these lines is replaced.
const (
	beginMark = "<!-- results: written by make bench -->\n"
	endMark   = "<!-- end of results -->\n"
)

// A page is a Markdown file with the table in it. Beside it are the chart, and
// every round's numbers, so that a run of one workload replaces only its rows.
type page struct {
	path, stem string
	results    results
}

func openPage(path string) (*page, error) {
	p := &page{path: path, stem: strings.TrimSuffix(path, ".md"), results: results{}}
	if _, _, err := p.frame(); err != nil { // now, and not after minutes of measuring
		return nil, err
	}
	saved, err := os.ReadFile(p.stem + ".json")
	if err == nil {
		err = json.Unmarshal(saved, &p.results)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading %s.json: %w", p.stem, err)
	}
	return p, nil
}

// frame gives the page's text before and after the results.
func (p *page) frame() (before, after string, _ error) {
	text, err := os.ReadFile(p.path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return "", "", fmt.Errorf("%s has no place for the results: it needs the lines %q and %q", p.path, beginMark, endMark)
	}
	return before + beginMark, endMark + after, nil
}

func (p *page) write() error {
	saved, err := json.MarshalIndent(p.results, "", " ")
	if err != nil {
		return err
	}
	if err := replace(p.stem+".json", string(saved)+"\n"); err != nil {
		return err
	}
	before, after, err := p.frame()
	if err != nil {
		return err
	}
	picture := fmt.Sprintf("![Quipu's advantage over Kafka in each figure of the table](%s.svg)\n\n", filepath.Base(p.stem))
	return errors.Join(replace(p.stem+".svg", p.results.chart()), replace(p.path, before+picture+p.results.table()+"\n"+p.results.remarks()+after))
}

// replace writes a file so that an interruption leaves the old one or the new.
func replace(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

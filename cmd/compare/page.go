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

// The page's text between the lines of each pair is replaced.
var (
	benchDelimiters = delimiters{"<!-- results: written by make bench -->\n", "<!-- end of results -->\n"}
	scaleDelimiters = delimiters{"<!-- growth: written by make scale -->\n", "<!-- end of growth -->\n"}
	copyDelimiters  = delimiters{"<!-- copies: written by make bench -->\n", "<!-- end of copies -->\n"}
)

type delimiters struct{ begin, end string }

func (m delimiters) fill(page, text string) (string, error) {
	before, rest, _ := strings.Cut(page, m.begin)
	_, after, found := strings.Cut(rest, m.end)
	if !found {
		return "", fmt.Errorf("it needs the lines %q and %q", m.begin, m.end)
	}
	return before + m.begin + text + m.end + after, nil
}

// A page is a Markdown file with the tables in it. Beside it are the chart, and
// every round's numbers, so that a run of one workload replaces only its rows.
type page struct {
	path, stem string
	results    results
}

func openPage(path string) (*page, error) {
	p := &page{path: path, stem: strings.TrimSuffix(path, ".md"), results: results{}}
	if _, err := p.text(); err != nil { // now, and not after minutes of measuring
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

// text gives the page as it is to be.
func (p *page) text() (string, error) {
	old, err := os.ReadFile(p.path)
	if err != nil {
		return "", err
	}
	compared := ""
	if len(p.results.lines()) > 0 {
		compared = fmt.Sprintf("![Quipu's advantage over Kafka in each figure of the table](%s.svg)\n\n%s\n%s",
			filepath.Base(p.stem), p.results.table(), p.results.remarks())
	}
	text, err := benchDelimiters.fill(strings.ReplaceAll(string(old), "\r\n", "\n"), compared)
	if err == nil {
		text, err = scaleDelimiters.fill(text, p.results.growth())
	}
	if err == nil {
		text, err = copyDelimiters.fill(text, p.results.copies())
	}
	if err != nil {
		return "", fmt.Errorf("%s has no place for the results: %w", p.path, err)
	}
	return text, nil
}

// save writes the page with one record replaced, if there is a page.
func (p *page) save(key string, r *record) error {
	if p == nil {
		return nil
	}
	p.results[key] = r
	return p.write()
}

func (p *page) write() error {
	saved, err := json.MarshalIndent(p.results, "", " ")
	if err != nil {
		return err
	}
	if err := replace(p.stem+".json", string(saved)+"\n"); err != nil {
		return err
	}
	if len(p.results.lines()) > 0 {
		if err := replace(p.stem+".svg", p.results.chart()); err != nil {
			return err
		}
	}
	text, err := p.text()
	if err != nil {
		return err
	}
	return replace(p.path, text)
}

// replace writes a file so that an interruption leaves the old one or the new.
func replace(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

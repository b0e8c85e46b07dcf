package metrics

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// ContentType is that of Prometheus's text format.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// maxLabelBytes has room for any topic's name.
const maxLabelBytes = 255

// exposition is a scrape's reply, as it is being written.
type exposition struct {
	*bytes.Buffer
	// family is the name of the metric whose samples are being added.
	family string
}

func (p *exposition) beginFamily(kind, name, help string) {
	p.family = "quipu_" + name
	fmt.Fprintf(p.Buffer, "# HELP %[1]s %[2]s\n# TYPE %[1]s %[3]s\n", p.family, help, kind)
}

// sample adds a value to the family. Labels are names and values in turn.
func (p *exposition) sample(suffix string, value float64, labels ...string) {
	p.WriteString(p.family + suffix)
	for i, separator := 0, "{"; i < len(labels); i, separator = i+2, "," {
		p.WriteString(separator + labels[i] + `="` + escaper.Replace(labelValue(labels[i+1])) + `"`)
	}
	if len(labels) > 0 {
		p.WriteByte('}')
	}
	p.WriteString(" " + formatValue(value) + "\n")
}

func formatValue(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

func (p *exposition) gauge(name, help string, value float64) {
	p.beginFamily("gauge", name, help)
	p.sample("", value)
}

func (p *exposition) counter(name, help string, value float64) {
	p.beginFamily("counter", name, help)
	p.sample("", value)
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labelValue shortens a long name, and repairs one that is not UTF-8, which would make Prometheus drop
// the whole scrape. A hash keeps such names distinct.
func labelValue(name string) string {
	if len(name) <= maxLabelBytes && utf8.ValidString(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	const hashBytes = 8
	start := name[:min(len(name), maxLabelBytes-1-2*hashBytes)]
	return fmt.Sprintf("%s~%x", strings.ToValidUTF8(start, "?"), sum[:hashBytes])
}

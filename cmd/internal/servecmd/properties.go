package servecmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is a hundred times Kafka's own sample file, with all its comments.
const maxFileBytes = 1 << 20

// readProperties gives the entries of a properties file, in order.
//
// The library tells no entry's line, and stops at the first that it cannot read.
// So it is handed one at a time.
func readProperties(path string) (entries []entry, _ error) {
	if path == "" {
		return nil, nil
	}
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		if begins := strings.TrimSpace(lines[i]); begins == "" || begins[0] == '#' || begins[0] == '!' {
			continue
		}
		first := i
		for i+1 < len(lines) && continues(lines[i]) {
			i++
		}
		e := parseEntry(strings.Join(lines[first:i+1], "\n") + "\n")
		e.source = fmt.Sprintf("%s:%d", path, first+1)
		entries = append(entries, e)
	}
	return entries, nil
}

// continues reports whether a line ends in a backslash that is not itself escaped.
func continues(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

var errNoEntry = errors.New(`this is not name=value, or has a \u that four hex digits do not follow`)

func parseEntry(text string) entry {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(text))
	if err != nil || parsed.Len() != 1 {
		return entry{unreadable: errNoEntry} // the library's error may quote the line, and so a password
	}
	name := parsed.Keys()[0]
	return newEntry("", name, parsed.GetString(name, ""))
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return "", err
	} else if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is over %d bytes, too large for a file of settings", path, maxFileBytes)
	}
	if !utf8.Valid(data) { // Java takes a properties file to be Latin-1
		data, err = charmap.ISO8859_1.NewDecoder().Bytes(data)
	}
	return plainText.Replace(string(data)), err
}

// plainText undoes what editors and web pages add: characters of no width, other
// line ends, and spaces that only look like spaces.
var plainText = strings.NewReplacer("\ufeff", "", "\u200b", "", "\r\n", "\n", "\r", "\n", "\u00a0", " ")

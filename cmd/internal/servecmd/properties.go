package servecmd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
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
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", err
	} else if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is over %d bytes, too large for a file of settings", path, maxFileBytes)
	}
	return plainText.Replace(decodeText(data)), nil
}

// plainText undoes what editors and web pages add: byte order marks, other line
// ends, and spaces that only look like spaces.
var plainText = strings.NewReplacer("\ufeff", "", "\u200b", "", "\r\n", "\n", "\r", "\n", "\u00a0", " ")

// decodeText reads UTF-8, the UTF-16 that Windows tools write, or else Latin-1,
// which is what Java takes a properties file to be.
func decodeText(data []byte) string {
	var units []uint16
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		units = sixteenBits(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		units = sixteenBits(data, binary.BigEndian)
	case utf8.Valid(data):
		return string(data)
	default:
		for _, b := range data {
			units = append(units, uint16(b))
		}
	}
	return string(utf16.Decode(units))
}

func sixteenBits(data []byte, order binary.ByteOrder) (units []uint16) {
	for ; len(data) >= 2; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	return units
}

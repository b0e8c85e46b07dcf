package dn

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Key is the same for all spellings of one subject, and for no other's.
type Key string

// Name is what a spelling stands for.
type Name struct {
	Key Key
	// Alternative is another subject that the writer may have meant, or is the same as Key.
	// To openssl, uid in lower case is the attribute uniqueIdentifier; to Java and LDAP it is UID.
	Alternative Key
}

// Parse reads a subject in RFC 2253's form. As that RFC asks of a reader, it also takes
// spaces around separators, semicolons for commas, quoted values and "OID." before a
// number. Java's keytool prints those.
func Parse(spelling string) (Name, error) {
	p := parser{spelling}
	var rdns [][]attribute
	for p.skip(" ,;"); p.rest != ""; p.skip(" ,;") {
		var rdn []attribute
		for more := true; more; more = p.consume('+') {
			a, err := p.attribute()
			if err != nil {
				return Name{}, err
			}
			rdn = append(rdn, a)
		}
		rdns = append(rdns, rdn)
	}
	if len(rdns) == 0 {
		return Name{}, errors.New("it has no attribute")
	}
	return Name{
		Key:         keyOf(rdns, func(a attribute) string { return a.oid }),
		Alternative: keyOf(rdns, func(a attribute) string { return a.alternativeOID }),
	}, nil
}

type attribute struct{ oid, alternativeOID, value string }

// keyOf gives each value its length, so that no value can pass for several attributes.
func keyOf(rdns [][]attribute, oidOf func(attribute) string) Key {
	var key strings.Builder
	for _, rdn := range rdns {
		attributes := make([]string, len(rdn))
		for i, a := range rdn {
			attributes[i] = oidOf(a) + "=" + strconv.Itoa(len(a.value)) + ":" + a.value
		}
		slices.Sort(attributes)
		key.WriteString(strings.Join(attributes, "+") + ",")
	}
	return Key(key.String())
}

// separators end an attribute.
const separators = ",;+"

// parser holds what is still to be read.
type parser struct{ rest string }

func (p *parser) skip(chars string) { p.rest = strings.TrimLeft(p.rest, chars) }

func (p *parser) consume(c byte) bool {
	if p.rest == "" || p.rest[0] != c {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

// until takes all that comes before the first of the characters.
func (p *parser) until(chars string) (taken string) {
	end := strings.IndexAny(p.rest, chars)
	if end < 0 {
		end = len(p.rest)
	}
	taken, p.rest = p.rest[:end], p.rest[end:]
	return taken
}

// attribute reads TYPE=VALUE, and stops at a separator or the end.
func (p *parser) attribute() (a attribute, err error) {
	keyword := strings.Trim(p.until("="+separators), " ")
	if !p.consume('=') {
		return a, fmt.Errorf("%.40q is not TYPE=VALUE; a comma or a plus in a value needs a backslash before it", keyword)
	}
	if a.oid, a.alternativeOID = oidsOf(keyword); a.oid == "" {
		return a, fmt.Errorf("%.40q is no known type of attribute; give its OID", keyword)
	}
	switch p.skip(" "); {
	case p.consume('#'):
		a.value, err = p.encoded()
	case p.consume('"'):
		a.value, err = p.quoted()
	default:
		a.value, err = p.plain()
	}
	if err == nil && !utf8.ValidString(a.value) {
		err = errors.New("is not UTF-8")
	}
	if err != nil {
		return a, fmt.Errorf("the value of %.40s %w", keyword, err)
	}
	return a, nil
}

// encoded reads the DER in hex that follows a #.
func (p *parser) encoded() (string, error) {
	digits := strings.TrimRight(p.until(separators), " ")
	if digits == "" {
		return "#", nil // openssl does not escape a # that is the whole value
	}
	der, err := hex.DecodeString(digits)
	if text, ok := decodeString(der); ok && err == nil {
		return text, nil
	}
	return "", errors.New("begins with #, and is not an ASN.1 string in hex")
}

func (p *parser) quoted() (string, error) {
	value, padding, err := p.text(`"`)
	if err != nil {
		return "", err
	}
	closed := p.consume('"')
	if after := p.until(separators); !closed || strings.Trim(after, " ") != "" {
		return "", errors.New("begins with a quote, and does not end with one")
	}
	return value + padding, nil
}

func (p *parser) plain() (string, error) {
	value, _, err := p.text(separators)
	return value, err
}

// text reads up to the first of the characters that is not escaped. Spaces at the end
// that are not escaped come apart, as the padding.
func (p *parser) text(ends string) (value, padding string, err error) {
	var read []byte
	for {
		run := p.until(ends + `\`)
		if !p.consume('\\') {
			kept := strings.TrimRight(run, " ")
			return string(read) + kept, run[len(kept):], nil
		}
		c, err := p.escaped()
		if err != nil {
			return "", "", err
		}
		read = append(append(read, run...), c)
	}
}

// escaped reads what follows a backslash.
func (p *parser) escaped() (byte, error) {
	if p.rest == "" {
		return ' ', nil // a setting's value is trimmed, which leaves only the backslash of a last space
	}
	if c := p.rest[0]; strings.IndexByte(`,=+<>#;"\ `+"\r\n", c) >= 0 {
		p.rest = p.rest[1:]
		return c, nil
	}
	pair, err := hex.DecodeString(p.rest[:min(2, len(p.rest))])
	if err != nil {
		return 0, errors.New("has a backslash before neither a special character nor two hex digits")
	}
	p.rest = p.rest[2:]
	return pair[0], nil
}

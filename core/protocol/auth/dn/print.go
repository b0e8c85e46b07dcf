package dn

import (
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// encodedAttribute is an attribute as a certificate has it.
type encodedAttribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// encodedRDNSET is a relative distinguished name. Package asn1 goes by the SET in its name.
type encodedRDNSET []encodedAttribute

// javaKeywords are the only types that Java prints by name, and with their values as text.
var javaKeywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

// Print spells a name that is in DER as Java's X500Principal.getName does.
//
// Java 17 takes the bytes of a BMPString or a T61String for UTF-8, and so prints different
// subjects alike. Print decodes them, as Java 25 does.
func Print(der []byte) (string, error) {
	var rdns []encodedRDNSET
	if _, err := asn1.Unmarshal(der, &rdns); err != nil {
		return "", fmt.Errorf("decoding a subject: %w", err)
	}
	var printed []string
	for _, rdn := range slices.Backward(rdns) {
		attributes := make([]string, len(rdn))
		for i, a := range rdn {
			attributes[i] = a.print()
		}
		printed = append(printed, strings.Join(attributes, "+"))
	}
	return strings.Join(printed, ","), nil
}

func (a encodedAttribute) print() string {
	keyword, named := javaKeywords[a.Type.String()]
	if !named {
		keyword = a.Type.String()
	} else if text, ok := decodeString(a.Value.FullBytes); ok && a.Value.Tag != asn1.TagNumericString {
		return keyword + "=" + escape(text)
	}
	return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
}

// decodeString reads one value of any string type that Go's TLS takes in a subject.
func decodeString(der []byte) (string, bool) {
	var value any
	rest, err := asn1.Unmarshal(der, &value)
	text, isString := value.(string)
	return text, err == nil && len(rest) == 0 && isString
}

// escape escapes more than RFC 2253 asks for, as Java does: every = and #, and all
// the spaces and carriage returns at either end.
func escape(value string) string {
	const padding = " \r"
	start, end := len(value)-len(strings.TrimLeft(value, padding)), len(strings.TrimRight(value, padding))
	var escaped strings.Builder
	for i, r := range value {
		switch {
		case r == 0:
			escaped.WriteString(`\00`)
		case i < start || i >= end || strings.ContainsRune(`,=+<>#;"\`, r):
			escaped.WriteString(`\` + string(r))
		default:
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

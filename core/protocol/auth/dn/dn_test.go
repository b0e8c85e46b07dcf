package dn_test

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"quipu/core/protocol/auth/dn"
)

var (
	cn, serial, org = asn1.ObjectIdentifier{2, 5, 4, 3}, asn1.ObjectIdentifier{2, 5, 4, 5}, asn1.ObjectIdentifier{2, 5, 4, 10}
	uid, dc         = asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 1}, asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}
	email, private  = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, asn1.ObjectIdentifier{1, 2, 3, 4}
)

type rdn = pkix.RelativeDistinguishedNameSET

func typed(oid asn1.ObjectIdentifier, tag int, content string) rdn {
	return rdn{{Type: oid, Value: asn1.RawValue{Tag: tag, Bytes: []byte(content)}}}
}

func text(oid asn1.ObjectIdentifier, value string) rdn { return typed(oid, asn1.TagUTF8String, value) }

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// printed gives a subject as this release prints it, and as the first did.
func printed(t failer, subject ...rdn) (now, first string) {
	t.Helper()
	var decoded pkix.RDNSequence
	der, err := asn1.Marshal(pkix.RDNSequence(subject))
	if err == nil {
		_, err = asn1.Unmarshal(der, &decoded)
	}
	if err == nil {
		now, err = dn.Print(der)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return now, decoded.String()
}

func key(t failer, spelling string) dn.Key {
	t.Helper()
	name, err := dn.Parse(spelling)
	if err != nil {
		t.Fatalf("%q: %v", spelling, err)
	}
	return name.Key
}

// The spellings are what Java 25 and OpenSSL 3.0 print. Java 17 differs only for the BMPString and the T61String.
func TestASubjectIsPrintedAsByJavaAndReadInEachSpelling(t *testing.T) {
	for _, c := range []struct {
		subject       []rdn
		java, openssl string
	}{
		{[]rdn{typed(dc, asn1.TagIA5String, "org"), typed(dc, asn1.TagIA5String, "example"), text(cn, "app")}, "CN=app,DC=example,DC=org", "CN=app,DC=example,DC=org"},
		{
			[]rdn{typed(serial, asn1.TagPrintableString, "42"), text(uid, "u1"), typed(email, asn1.TagIA5String, "a@b.c")},
			"1.2.840.113549.1.9.1=#16056140622e63,UID=u1,2.5.4.5=#13023432", "emailAddress=a@b.c,UID=u1,serialNumber=42",
		},
		{[]rdn{text(cn, `a,b+c"d\e<f>g;h=i#j/k`)}, `CN=a\,b\+c\"d\\e\<f\>g\;h\=i\#j/k`, `CN=a\,b\+c\"d\\e\<f\>g\;h=i#j/k`},
		{[]rdn{text(cn, "#")}, `CN=\#`, `CN=#`},
		{[]rdn{text(cn, "  a  b  ")}, `CN=\ \ a  b\ \ `, `CN=\  a  b \ `},
		{[]rdn{text(cn, "\ra\n\x00\tc\r")}, "CN=\\\ra\n\\00\tc\\\r", `CN=\0Da\0A\00\09c\0D`},
		{[]rdn{text(cn, "Zoë 😀")}, "CN=Zoë 😀", `CN=Zo\C3\AB \F0\9F\98\80`},
		{[]rdn{text(cn, "")}, "CN=", "CN="},
		{[]rdn{typed(cn, asn1.TagT61String, "Zo\xeb")}, "CN=Zoë", `CN=Zo\C3\AB`},
		{[]rdn{typed(cn, asn1.TagBMPString, "\x00Z\x00o\x00\xeb")}, "CN=Zoë", `CN=Zo\C3\AB`},
		{[]rdn{typed(cn, asn1.TagNumericString, "12 3")}, "CN=#120431322033", "CN=12 3"},
		{[]rdn{text(org, "o"), slices.Concat(text(cn, "a"), text(uid, "c"))}, "CN=a+UID=c,O=o", "UID=c+CN=a,O=o"},
		{[]rdn{typed(private, asn1.TagBMPString, "\x00\xeb")}, "1.2.3.4=#1e0200eb", "1.2.3.4=#1E0200EB"},
		{[]rdn{text(cn, "a"), {}, text(org, "o")}, "O=o,,CN=a", "O=o,CN=a"},
	} {
		now, first := printed(t, c.subject...)
		if now != c.java {
			t.Errorf("got %q, and Java prints %q", now, c.java)
		}
		if key(t, c.openssl) != key(t, now) || key(t, first) != key(t, now) {
			t.Errorf("%q, %q and %q are not one subject", now, c.openssl, first)
		}
	}
}

func TestWhatPeopleAndKeytoolWriteIsRead(t *testing.T) {
	want := key(t, `1.2.840.113549.1.9.1=#1603614062,CN=Doe\, J\ ,ST=x`)
	for _, spelling := range []string{
		`EMAILADDRESS=a@b, CN="Doe, J ", ST=x`, ` e = a@b ; commonName = Doe\2c J\20 ; s = x `, `OID.1.2.840.113549.1.9.1=a@b,2.5.4.3=Doe\, J\ ,st=#130178 `,
	} {
		if key(t, spelling) != want {
			t.Errorf("%q is taken for another subject", spelling)
		}
	}
	if key(t, `CN=a\`) != key(t, `CN=a\ `) {
		t.Error("a last space does not survive being trimmed")
	}
}

func TestSubjectsThatLookAlikeStayApart(t *testing.T) {
	seen := map[dn.Key]string{}
	for _, spelling := range []string{
		"CN=a,O=b", "O=b,CN=a", "CN=a+O=b", `CN=a\,O=b`, `CN=a\+O=b`, "CN=A,O=b", "CN=a", `CN=a\ `, `CN=a\00`, "CN=a+CN=a", "CN=a,CN=a", "CN=a\t",
		"CN=a b", "CN=a  b", `CN=\#130161`, "CN=\u00eb", "CN=e\u0308", "UID=a", "uid=a", "SN=a", "serialNumber=a", `CN=a\,2.5.4.10=1:b`,
	} {
		if other, taken := seen[key(t, spelling)]; taken {
			t.Errorf("%q is taken for %q", spelling, other)
		}
		seen[key(t, spelling)] = spelling
	}
}

func TestWhatIsNoSubjectIsRefusedWithTheCause(t *testing.T) {
	for spelling, cause := range map[string]string{
		"": "no attribute", "alice": "not TYPE=VALUE", "CN=Doe, John": "needs a backslash", "CN=a+": "not TYPE=VALUE", "/CN=a/O=b": "no known type",
		"2.5.4.03=a": "no known type", "CN=#020101": "not an ASN.1 string", "CN=#13016100": "not an ASN.1 string", "CN=#1301613": "not an ASN.1 string",
		`CN="a`: "quote", `CN="a"b`: "quote", `CN=a\x`: "backslash", `CN=a\4`: "backslash", `CN=\C3`: "UTF-8",
	} {
		if _, err := dn.Parse(spelling); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %s", spelling, err, cause)
		}
	}
}

// attributesOf is a subject's attributes, in no order within an RDN.
func attributesOf(subject []rdn) string {
	var all [][]string
	for _, set := range subject {
		var attributes []string
		for _, a := range set {
			attributes = append(attributes, fmt.Sprintf("%v %x", a.Type, a.Value.(asn1.RawValue).Bytes))
		}
		all = append(all, slices.Sorted(slices.Values(attributes)))
	}
	return fmt.Sprintf("%q", all)
}

func TestSpellingsShareAKeyOnlyIfTheirSubjectsAreTheSame(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "A", "ë", " ", "\r", "\x00", ",", "+", ";", "=", "#", `"`, `\`, "2c", "CN=", "130161"})
	attributes := rapid.Custom(func(t *rapid.T) pkix.AttributeTypeAndValue {
		oid := rapid.SampledFrom([]asn1.ObjectIdentifier{cn, cn, dc, serial, private}).Draw(t, "type")
		return text(oid, strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "value"), ""))[0]
	})
	subjects := rapid.SliceOfN(rapid.Map(rapid.SliceOfN(attributes, 1, 2), func(set []pkix.AttributeTypeAndValue) rdn { return set }), 1, 3)
	rapid.Check(t, func(t *rapid.T) {
		owners := map[dn.Key]string{}
		for _, subject := range rapid.SliceOfN(subjects, 20, 20).Draw(t, "subjects") {
			now, first := printed(t, subject...)
			if key(t, now) != key(t, first) {
				t.Fatalf("%q and %q are not one subject", now, first)
			}
			if owner, taken := owners[key(t, now)]; taken && owner != attributesOf(subject) {
				t.Fatalf("%s and %s have one key", owner, attributesOf(subject))
			}
			owners[key(t, now)] = attributesOf(subject)
		}
	})
}

// FuzzParse holds that no text panics the parser, and that no value can leave its attribute.
func FuzzParse(f *testing.F) {
	f.Add(`CN="a,b" + uid=\C3\AB; 1.2.3=#0c0161,O=c\ `)
	f.Add("a,CN=admin")
	f.Fuzz(func(t *testing.T, input string) {
		if name, err := dn.Parse(input); (err == nil) != (name.Key != "") {
			t.Errorf("got %q, %v", name, err)
		}
		value := strings.ToValidUTF8(input, "")
		now, _ := printed(t, text(cn, value))
		inHex, _ := printed(t, text(private, value))
		if key(t, now) != key(t, "CN"+strings.TrimPrefix(inHex, private.String())) {
			t.Errorf("%q does not read back as %q", now, value)
		}
	})
}

// Package dn prints and compares the subjects of certificates, which are X.500
// distinguished names.
//
// One subject has many spellings, and people take theirs from whichever tool is at hand:
//
//	Java, and so Kafka   1.2.840.113549.1.9.1=#16056140622e63,CN=Zoë,DC=org
//	openssl              emailAddress=a@b.c,CN=Zo\C3\AB,DC=org
//	the first release    1.2.840.113549.1.9.1=#0c056140622e63,CN=Zoë,0.9.2342.19200300.100.1.25=#13036f7267
//
// [Print] gives Java's. [Parse] takes them all to one [Key], which is the attributes
// in their order, each as its OID and its text. Three things are left out of a key,
// because the spellings disagree on them: the ASN.1 type of a string, the order inside
// a multi-valued RDN, and an RDN with no attribute. Values compare exactly. X.500 would
// ignore their case and inner spaces, but Kafka does not, and an authority may have
// issued CN=Admin and CN=admin to different people.
//
// The parser is written here because go-ldap's reads a hex value without regard to its
// string type, refuses the bare NUL and the escaped carriage return that two of these
// spellings have, and would bring a network client into core.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package dn

package conformance

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/auth/dn"
)

// subjectCase is a certificate's subject, by docs/security.md.
type subjectCase struct {
	// attributes are its RDNs in the certificate's order, and printed is how Java prints them.
	attributes pkix.RDNSequence
	printed    string
	// same are other spellings of it, and others are spellings of other subjects or of none.
	same, others []string
}

var (
	commonName, organization = asn1.ObjectIdentifier{2, 5, 4, 3}, asn1.ObjectIdentifier{2, 5, 4, 10}
	userID, domainComponent  = asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 1}, asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}
	emailAddress             = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}
)

func rdn(oid asn1.ObjectIdentifier, value any) pkix.RelativeDistinguishedNameSET {
	return pkix.RelativeDistinguishedNameSET{{Type: oid, Value: value}}
}

var subjectCases = []subjectCase{
	{
		pkix.RDNSequence{rdn(domainComponent, "org"), rdn(commonName, "Zoë"), rdn(emailAddress, asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("a@b")})},
		"1.2.840.113549.1.9.1=#1603614062,CN=Zoë,DC=org",
		[]string{`emailAddress=a@b,CN=Zo\C3\AB,DC=org`, "EMAILADDRESS=a@b, CN=Zoë, DC=org", "OID.1.2.840.113549.1.9.1 = #0c03614062 ; cn = \"Zoë\" ,0.9.2342.19200300.100.1.25=#13036f7267"},
		[]string{"DC=org,CN=Zoë,emailAddress=a@b", "emailAddress=a@b,CN=zoë,DC=org", "emailAddress=a@b+CN=Zoë,DC=org", `emailAddress=a@b,CN=Zo\C3,DC=org`, "emailAddress=#160361406,CN=Zoë,DC=org"},
	},
	{
		pkix.RDNSequence{rdn(organization, ` a,b+"c"; `), rdn(commonName, `#x\y`)}, `CN=\#x\\y,O=\ a\,b\+\"c\"\;\ `,
		[]string{`CN=\23x\5Cy,O=\20a\2Cb\2B\22c\22\3B\20`, `CN="#x\\y", O=" a,b+\"c\"; "`},
		[]string{`CN=\#x\\y,O=a\,b\+\"c\"\;`, `CN=#x\\y,O=\ a\,b\+\"c\"\;\ `, `CN=\#x\\y,O=" a,b+\"c\"; `, `CN=\#x\\y,O=" a,b+\"c\"; "x`, `CN=\#x\\y,O=\ a\,b\+\"c\"\;\ \`},
	},
	{
		pkix.RDNSequence{append(rdn(commonName, "a"), rdn(userID, "b")...)}, "CN=a+UID=b",
		[]string{"UID=b+CN=a", "commonName=a + userId=b,", "CN=#1e020061+UID=#140162"},
		[]string{"CN=a+uid=b", "CN=a,UID=b", "CN=a", `CN=a\+UID=b`, "CN=a+NOSUCH=b", "CN=a+UID", "CN=#1e0100+UID=b"},
	},
	{
		pkix.RDNSequence{rdn(commonName, asn1.RawValue{Tag: asn1.TagBMPString, Bytes: []byte{0, 'Z', 0, 0xeb}}), rdn(organization, asn1.RawValue{Tag: asn1.TagT61String, Bytes: []byte{0xe9}})},
		"O=é,CN=Zë", []string{`O=\C3\A9,CN=Z\C3\AB`, "O=#1401e9,CN=#1e04005a00eb"}, []string{"O=e,CN=Ze", `O=\E9,CN=Zë`},
	},
}

// testCertificates has clients known by their certificates, and ACLs and a super user that spell the subjects in other ways.
func testCertificates(t *tester) {
	t.user = credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}
	t.startCluster(1, false, map[string]string{
		"sasl.enabled.mechanisms": mechanisms[1], "ssl.client.auth": "requested", "ssl.keystore.location": "keystore", "ssl.truststore.location": "truststore",
		"super.users": `User:admin; User:cn=root\;1, o=x ;`,
	})
	t.conn(1)
	showing := func(subject string) *conn {
		t.ShowCertificate(subject)
		return t.dial(1)
	}
	probe := &kmsg.ListPartitionReassignmentsRequest{}
	showing(`CN=root\;1,O=x`).expectCodes(probe, nil)
	showing(`CN=root,O=x`).expectCodes(probe, kerr.ClusterAuthorizationFailed)
	for _, s := range subjectCases {
		der, _ := asn1.Marshal(s.attributes) // The cases are valid.
		if printed, err := dn.Print(der); printed != s.printed || err != nil {
			t.fail(PromiseExact, "a certificate's subject is printed as %q %v, and should be as %q", printed, err, s.printed)
		}
		c, onCluster := showing(s.printed), func(spelling string, permission kmsg.ACLPermissionType) acl {
			return acl{onCluster, literal, clusterName, "User:" + spelling, "*", opDescribe, permission}
		}
		for _, spelling := range slices.Concat(s.same, s.others) {
			matches, remove := slices.Contains(s.same, spelling), t.addACL(onCluster(spelling, allow))
			c.expectCodes(probe, map[bool]*kerr.Error{false: kerr.ClusterAuthorizationFailed}[matches])
			listing := &kmsg.DescribeACLsRequest{Version: 1, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1, Principal: new("User:" + s.printed)}
			if got := t.conn(1).mustSucceed(listing).(*kmsg.DescribeACLsResponse).Resources; matches && (len(got) != 1 || got[0].ACLs[0].Principal != "User:"+spelling) {
				t.conn(1).wrong(listing, "the ACL of %s is listed as %+v", spelling, got)
			}
			remove()
		}
		// A denial holds under any spelling, and under openssl's uid too.
		removeAllow, removeDeny := t.addACL(onCluster(s.printed, allow)), t.addACL(onCluster(oneOf(t, append(s.same, s.others[:map[bool]int{true: 1}[s.printed == "CN=a+UID=b"]]...)...), deny))
		c.expectCodes(probe, kerr.ClusterAuthorizationFailed)
		removeDeny()
		c.expectCodes(probe, nil)
		removeAllow()
	}
}

package conformance

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// keysTag is the tagged field under which credentials are exported and imported.
const keysTag = 0x5178

// exported is StoredKey and ServerKey as RFC 5802 defines them, and then the salt.
func (c credential) exported() []byte {
	h := c.hash()
	h.Write(c.sign(c.salted(), "Client Key"))
	return slices.Concat(h.Sum(nil), c.sign(c.salted(), "Server Key"), []byte(salt))
}

func (c credential) imported(keys []byte) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	u := kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: c.name, Mechanism: c.mechanism, Iterations: c.iterations}
	u.UnknownTags.Set(keysTag, keys)
	return u
}

func exportRequest() *kmsg.DescribeUserSCRAMCredentialsRequest {
	request := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	request.UnknownTags.Set(keysTag, nil)
	return request
}

// invalidImport has keys that are cut short or lack a salt, too few iterations, or a salted password as well.
func (m *usersTest) invalidImport() kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	c := m.draw()
	keys := c.exported()
	u := c.imported(keys)
	switch m.Rand().IntN(3) {
	case 0:
		u = c.imported(keys[:oneOf(m.tester, 0, 1, len(keys)-len(salt)-1, len(keys)-len(salt))])
	case 1:
		u.Iterations = minIterations - 1
	case 2:
		u.SaltedPassword = c.salted()
	}
	return u
}

func (m *usersTest) export() {
	want := &kmsg.DescribeUserSCRAMCredentialsResponse{}
	for _, name := range []string{m.user.name, "ann", "b,o=b"} {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		for _, c := range m.credentials {
			if c.name == name {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: c.mechanism, Iterations: c.iterations})
			}
		}
		if m.exists(name) {
			want.Results = append(want.Results, result)
		}
	}
	m.expectKeys(exportRequest(), want, true)
}

// expectKeys is [conn.expect] that also looks at the tags: an export has each credential's keys, and any other answer has none.
func (m *usersTest) expectKeys(request *kmsg.DescribeUserSCRAMCredentialsRequest, want kmsg.Response, exported bool) {
	through := m.anyConn()
	got := through.ask(request).(*kmsg.DescribeUserSCRAMCredentialsResponse)
	through.compare(request, got, want)
	if (got.UnknownTags.Len() > 0) != exported {
		through.wrong(request, "the answer has %d tags, though it is %t that keys were asked for", got.UnknownTags.Len(), exported)
	}
	for _, user := range got.Results {
		for _, info := range user.CredentialInfos {
			var keys, wanted []byte
			info.UnknownTags.Each(func(_ uint32, value []byte) { keys = append(keys, value...) })
			if exported {
				wanted = m.credentials[m.find(credential{name: user.User, mechanism: info.Mechanism})].exported()
			}
			if !bytes.Equal(keys, wanted) {
				through.wrong(request, "the keys of %s are given as %x, and should be as %x", user.User, keys, wanted)
			}
		}
	}
}

package conformance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// loginTimeout is the nodes' sasl.login.timeout.ms.
const loginTimeout = 400 * time.Millisecond

// usersTest is the model of the users' credentials (KIP-554).
type usersTest struct {
	*tester
	credentials []credential
}

func (m *usersTest) steps() []step {
	return []step{{6, m.alter}, {4, m.alterInvalid}, {3, m.describe}, {2, m.export}, {5, m.logInBySCRAM}, {1, m.logInByPlain}, {3, m.misuseSASL}}
}

func (m *usersTest) draw() credential {
	return credential{
		name: oneOf(m.tester, "ann", "b,o=b"), password: oneOf(m.tester, "one", "two"), mechanism: oneOf[int8](m.tester, 1, 1, 2), iterations: oneOf[int32](m.tester, minIterations, minIterations+1),
	}
}

func (m *usersTest) find(like credential) int {
	return slices.IndexFunc(m.credentials, func(c credential) bool { return c.name == like.name && c.mechanism == like.mechanism })
}

func (m *usersTest) exists(name string) bool {
	return slices.ContainsFunc(m.credentials, func(c credential) bool { return c.name == name })
}

func expectAltered(c *conn, request *kmsg.AlterUserSCRAMCredentialsRequest, user string, err *kerr.Error) {
	c.expect(request, &kmsg.AlterUserSCRAMCredentialsResponse{Results: []kmsg.AlterUserSCRAMCredentialsResponseResult{{User: user, ErrorCode: code(err)}}})
}

// alter sets a credential, which must work at once on every node, or deletes one. A user who loses its last is cut off.
func (m *usersTest) alter() {
	c := m.draw()
	i := m.find(c)
	if !m.chance(3) {
		upsertion := oneOf(m.tester, c.upsertion(), c.upsertion(), c.imported(c.exported()))
		lagging := m.whileOneLags(func(through *conn) {
			expectAltered(through, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{upsertion}}, c.name, nil)
		})
		m.credentials = append(slices.DeleteFunc(m.credentials, func(old credential) bool { return old.name == c.name && old.mechanism == c.mechanism }), c)
		visitor := m.dial(lagging)
		visitor.logIn(c, true)
		visitor.socket.Close()
		m.settle()
		return
	}
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: c.name, Mechanism: c.mechanism}}}
	if i < 0 {
		expectAltered(m.anyConn(), request, c.name, kerr.ResourceNotFound)
		return
	}
	visitor := m.dial(oneOf(m.tester, m.running()...))
	defer visitor.socket.Close()
	visitor.logIn(m.credentials[i], true)
	expectAltered(m.conn(visitor.to), request, c.name, nil)
	if m.credentials = slices.Delete(m.credentials, i, i+1); m.exists(c.name) {
		visitor.mustSucceed(&kmsg.DescribeClusterRequest{})
	} else {
		visitor.send(&kmsg.DescribeClusterRequest{})
		visitor.expectClosed("a request of a user who has been deleted")
	}
	m.settle()
}

func (m *usersTest) alterInvalid() {
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{m.draw().upsertion()}}
	u, err := &request.Upsertions[0], kerr.UnacceptableCredential
	switch m.Rand().IntN(7) {
	case 0:
		u.Iterations = oneOf[int32](m.tester, minIterations-1, maxIterations+1)
	case 1:
		u.Name = oneOf(m.tester, "", "*", "ANONYMOUS", "a\nb")
	case 2:
		u.Salt = []byte{}
	case 3:
		u.SaltedPassword = u.SaltedPassword[1:]
	case 4:
		u.Mechanism, err = oneOf[int8](m.tester, 0, 3), kerr.UnsupportedSaslMechanism
	case 5:
		request.Deletions, err = []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: u.Name, Mechanism: u.Mechanism}}, kerr.DuplicateResource
	case 6:
		*u = m.invalidImport()
	}
	expectAltered(m.anyConn(), request, u.Name, err)
}

func (m *usersTest) describe() {
	request, want := &kmsg.DescribeUserSCRAMCredentialsRequest{}, &kmsg.DescribeUserSCRAMCredentialsResponse{}
	for range oneOf(m.tester, 0, 1, 2) {
		request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: m.draw().name})
	}
	for _, name := range []string{m.user.name, "ann", "b,o=b"} {
		result, times := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}, 0
		for _, asked := range request.Users {
			if asked.Name == name {
				times++
			}
		}
		for _, c := range m.credentials {
			if c.name == name && times < 2 {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: c.mechanism, Iterations: c.iterations})
			}
		}
		if times > 1 {
			result.ErrorCode = kerr.DuplicateResource.Code
		} else if !m.exists(name) {
			result.ErrorCode = kerr.ResourceNotFound.Code
		}
		if times > 0 || request.Users == nil && m.exists(name) {
			want.Results = append(want.Results, result)
		}
	}
	m.expectKeys(request, want, false)
}

func (m *usersTest) logInBySCRAM() {
	c, visitor := m.draw(), m.dial(oneOf(m.tester, m.running()...))
	defer visitor.socket.Close()
	if i := m.find(c); i >= 0 && m.chance(2) {
		c = m.credentials[i]
		c.replayed = m.chance(3)
	}
	right := slices.Contains(m.credentials, c)
	if visitor.logIn(c, right); right && m.chance(2) {
		visitor.expect(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanisms[1]}, &kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
		visitor.expect(&kmsg.SASLAuthenticateRequest{}, &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.IllegalSaslState.Code})
	}
}

// logInByPlain is rare, since the node hashes the password (RFC 4616).
func (m *usersTest) logInByPlain() {
	visitor := m.dial(oneOf(m.tester, m.running()...))
	defer visitor.socket.Close()
	if !slices.Contains(m.enabledMechanisms(), mechanisms[0]) {
		visitor.expectRefusal(&kmsg.SASLHandshakeRequest{Version: m.version(kmsg.SASLHandshake), Mechanism: mechanisms[0]},
			&kmsg.SASLHandshakeResponse{ErrorCode: kerr.UnsupportedSaslMechanism.Code, SupportedMechanisms: m.enabledMechanisms()})
		return
	}
	actingAs, password := oneOf(m.tester, "", m.user.name, "ann"), oneOf(m.tester, m.user.password, m.user.password, "wrong")
	if m.chance(3) {
		m.logInAtOnce(visitor.to)
		return
	}
	visitor.handshake(mechanisms[0])
	visitor.finishLogin(actingAs+"\x00"+m.user.name+"\x00"+password, "", actingAs != "ann" && password == m.user.password)
}

// logInAtOnce has more clients log in than a node hashes passwords for at a time.
func (m *usersTest) logInAtOnce(node int32) {
	visitors := []*conn{m.dial(node), m.dial(node), m.dial(node)}
	for _, visitor := range visitors {
		visitor.handshake(mechanisms[0])
	}
	request := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + m.user.name + "\x00" + m.user.password)}
	m.node(node).Pause(Prompt / 10) // so that it gets the requests in one turn
	for _, visitor := range visitors {
		visitor.send(request)
	}
	for _, visitor := range visitors {
		visitor.compare(request, visitor.receive(request, 0), &kmsg.SASLAuthenticateResponse{})
		visitor.socket.Close()
	}
}

// misuseSASL leaves out steps of a login, or gets them wrong.
func (m *usersTest) misuseSASL() {
	visitor := m.dial(oneOf(m.tester, m.running()...))
	m.audit.causes[unreadable] = true
	switch m.Rand().IntN(5) {
	case 0:
		visitor.expectRefusal(&kmsg.SASLAuthenticateRequest{}, &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.IllegalSaslState.Code})
	case 1:
		visitor.handshake(mechanisms[1])
		visitor.finishLogin(oneOf(m.tester, "", "p,,n=admin,r=1", "n,,n=admin,r=", "n,,n=a=b,r=1", "n,a=ann,n=admin,r=1"), "", false)
	case 2:
		m.Sleep(loginTimeout - Prompt)
		visitor.mustSucceed(&kmsg.ApiVersionsRequest{})
		m.Sleep(Prompt)
		visitor.expectClosed("sasl.login.timeout.ms without a login")
	default:
		if m.chance(2) {
			visitor.handshake(mechanisms[1])
		}
		visitor.send(oneOf[kmsg.Request](m.tester, &kmsg.MetadataRequest{}, &kmsg.DescribeClusterRequest{}, &kmsg.ProduceRequest{Version: 3, Acks: 1}, &kmsg.FetchRequest{Version: 4, ReplicaID: -1}))
		visitor.expectClosed("a request before a login")
	}
}

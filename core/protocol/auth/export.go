package auth

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
)

// KeysTag is the tagged field by which credentials go from one cluster to another, as Kafka's protocol has no way for that.
//
// On a DescribeUserScramCredentials request it is empty, and asks for an export. The reply then has it too, which
// Kafka's does not, and each of its credentials has it with what [Credential.Export] gives. On an upsertion in
// AlterUserScramCredentials, the same bytes take the place of the salt and the salted password.
const KeysTag = 0x5178

// FindKeys gives the value of [KeysTag], if the tags have it.
func FindKeys(tags *kmsg.Tags) (keys []byte, found bool) {
	tags.Each(func(tag uint32, value []byte) {
		if tag == KeysTag {
			keys, found = value, true
		}
	})
	return keys, found
}

// Export gives the stored key, the server key and the salt, one after another. They are no login, but they
// let their holder test guesses at the password, and pass for the cluster before that user.
func (c Credential) Export() []byte { return slices.Concat(c.StoredKey, c.ServerKey, c.Salt) }

// ImportCredential checks and copies what [Credential.Export] gave.
func ImportCredential(m Mechanism, iterations int32, exported []byte) (Credential, error) {
	size := m.newHash().Size()
	if err := m.Check(); err != nil {
		return Credential{}, err
	} else if len(exported) < 2*size {
		return Credential{}, apierr.New(kerr.UnacceptableCredential, "the two keys for %s have %d bytes each", m, size)
	} else if err := m.checkParameters(iterations, exported[2*size:]); err != nil {
		return Credential{}, err
	}
	own := slices.Clone(exported)
	return Credential{Mechanism: m, Iterations: iterations, StoredKey: own[:size], ServerKey: own[size : 2*size], Salt: own[2*size:]}, nil
}

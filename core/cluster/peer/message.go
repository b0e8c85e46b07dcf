package peer

import (
	"encoding/binary"
	"fmt"
	"reflect"

	"quipu/core/base/assert"
	"quipu/core/base/codec"
	"quipu/core/base/ids"
)

// protocolVersion rises only with a change that an older node cannot skip.
const protocolVersion = 1

// smallFrameBytes is the limit for Hello, pings and kinds that are unknown here.
const smallFrameBytes = 64 << 10

// Hello is the first message in each direction.
type Hello struct {
	Version int      `cbor:"1,keyasint"`
	Node    ids.Node `cbor:"2,keyasint"`
	// Cluster is empty if the sender belonged to none when it connected.
	Cluster string  `cbor:"3,keyasint"`
	Channel Channel `cbor:"4,keyasint"`
	// To is the node that a dialler wants. The first release leaves it nil.
	To *ids.Node `cbor:"5,keyasint,omitempty"`
	// Relay asks the receiver to pass the connection on to that node.
	Relay bool `cbor:"6,keyasint,omitempty"`
}

type ping struct{}

var (
	_ = Register[Hello](1, smallFrameBytes)
	_ = Register[ping](2, smallFrameBytes)
)

// Carrier is a message that is followed by raw bytes, which are not copied.
type Carrier interface {
	// Attach gives the message its bytes. It runs off the loop, so it is the
	// place to check them. An error closes the connection.
	Attach(payload []byte) error
	// Hold gives the message the function that frees its bytes. Whoever
	// receives the message must see that it is called, once.
	Hold(release func())
}

type messageKind struct {
	message reflect.Type
	limit   int
}

// These are filled while packages are initialized, and only read afterwards.
var (
	kinds      = map[uint16]messageKind{}
	kindByType = map[reflect.Type]uint16{}
)

// Register gives the message type T its number on the wire, which it returns,
// and the most bytes that one such message may take. Call it for a
// package-level variable.
func Register[T any](number uint16, limit int) uint16 {
	if _, taken := kinds[number]; taken {
		assert.Failf("peer: two messages have kind %d", number)
	}
	kinds[number] = messageKind{message: reflect.TypeFor[T](), limit: limit}
	kindByType[reflect.TypeFor[*T]()] = number
	return number
}

func kindOf(message any) uint16 {
	number, ok := kindByType[reflect.TypeOf(message)]
	if !ok {
		assert.Failf("peer: %T is not a pointer to a registered message", message)
	}
	return number
}

// protocol is the peer port's env.Protocol.
type protocol struct{}

func (protocol) Limit(number uint16) int {
	if k, ok := kinds[number]; ok {
		return k.limit
	}
	return smallFrameBytes
}

func (protocol) Decode(frame []byte) (any, error) {
	if len(frame) < 2 {
		return nil, fmt.Errorf("a peer frame of %d bytes has no kind", len(frame))
	}
	k, ok := kinds[binary.BigEndian.Uint16(frame)]
	if !ok {
		return &ping{}, nil
	}
	message := reflect.New(k.message).Interface()
	payload, err := codec.UnmarshalFirst(frame[2:], message)
	if carrier, ok := message.(Carrier); ok && err == nil {
		err = carrier.Attach(payload)
	}
	if err != nil {
		return nil, fmt.Errorf("decoding %v: %w", k.message, err)
	}
	return message, nil
}

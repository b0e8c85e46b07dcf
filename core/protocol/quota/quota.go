package quota

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

const (
	// MaxEntities is the most users, client ids and pairs of them that have quotas in a cluster.
	MaxEntities = 50_000
	// MaxNameBytes bounds a name in an [Entity].
	MaxNameBytes = 1024
)

// The types of entity, as the wire has them. Quipu keeps no quota for an IP address.
const (
	UserType     = "user"
	ClientIDType = "client-id"
	IPType       = "ip"
)

// Kind is what a quota limits, on each node by itself.
type Kind uint8

// The kinds. Their numbers are stored.
const (
	// Produce is bytes of Produce requests a second.
	Produce Kind = iota
	// Fetch is bytes of Fetch and ShareFetch responses a second.
	Fetch
	// Request is the time spent on requests, as a percentage of one thread's.
	Request
	// Kinds is how many there are.
	Kinds
)

var keys = [Kinds]string{"producer_byte_rate", "consumer_byte_rate", "request_percentage"}

// String is Kafka's key for the kind.
func (k Kind) String() string { return keys[k] }

// KindOf finds a kind by its key. It fails with an API error.
func KindOf(key string) (Kind, error) {
	if i := slices.Index(keys[:], key); i >= 0 {
		return Kind(i), nil
	}
	return 0, apierr.New(kerr.InvalidRequest, "there is no quota %.100q: the keys are %s", key, strings.Join(keys[:], ", "))
}

// Check returns an API error if a quota of the kind cannot have the value.
func (k Kind) Check(value float64) error {
	switch {
	case !(value > 0):
		return apierr.New(kerr.InvalidRequest, "%s must be greater than 0, not %v", k, value)
	case math.IsInf(value, 0) || k != Request && value > math.MaxInt64:
		return apierr.New(kerr.InvalidRequest, "%s cannot be as large as %v", k, value)
	case k != Request && value != math.Trunc(value):
		return apierr.New(kerr.InvalidRequest, "%s must be a whole number, not %v", k, value)
	}
	return nil
}

// Name is one part of an [Entity]: a name, or the default. If it is zero, the entity lacks that part.
type Name struct {
	Text    string `cbor:"1,keyasint,omitempty"`
	Default bool   `cbor:"2,keyasint,omitempty"`
}

// Default stands for every name that has no quota of its own.
var Default = Name{Default: true}

// NameOf reads a name from the wire, where null is the default.
func NameOf(text *string) Name {
	if text == nil {
		return Default
	}
	return Name{Text: *text}
}

// Given reports whether an entity has this part.
func (n Name) Given() bool { return n != Name{} }

// Wire is the reverse of [NameOf].
func (n Name) Wire() *string {
	if n.Default {
		return nil
	}
	return &n.Text
}

// String spells the default as Kafka's tools do.
func (n Name) String() string {
	if n.Default {
		return "<default>"
	}
	return n.Text
}

func (n Name) compare(other Name) int {
	switch {
	case n.Default == other.Default:
		return strings.Compare(n.Text, other.Text)
	case n.Default:
		return 1
	}
	return -1
}

// Entity is whom a quota is for.
type Entity struct {
	User     Name `cbor:"1,keyasint,omitempty"`
	ClientID Name `cbor:"2,keyasint,omitempty"`
}

// Part gives the part of a type, or nil if an entity can have no such part.
func (e *Entity) Part(entityType string) *Name {
	switch entityType {
	case UserType:
		return &e.User
	case ClientIDType:
		return &e.ClientID
	}
	return nil
}

// Compare orders entities by user, and then by client id.
func (e Entity) Compare(other Entity) int {
	return cmp.Or(e.User.compare(other.User), e.ClientID.compare(other.ClientID))
}

func (e Entity) String() string {
	var parts []string
	if e.User.Given() {
		parts = append(parts, fmt.Sprint("user ", e.User))
	}
	if e.ClientID.Given() {
		parts = append(parts, fmt.Sprint("client id ", e.ClientID))
	}
	return strings.Join(parts, " with ")
}

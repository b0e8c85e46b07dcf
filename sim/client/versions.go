package client

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions at which the protocol gained what these clients care about.
const (
	oldestProduce        = 3 // older ones are advertised, and refused
	produceWithZstd      = 7
	fetchWithSessions    = 7
	fetchWithEpoch       = 9
	metadataAskingNicely = 4 // before it, to ask about a topic is to create it
	metadataWithEpochs   = 7

	// MetadataWithIDs is the first version of Metadata that gives topic ids.
	MetadataWithIDs = 10
	// ByTopicID is the first version of Produce and of Fetch that uses them.
	ByTopicID = 13
)

type versionRange struct{ oldest, newest int16 }

func (r versionRange) within(other versionRange) versionRange {
	return versionRange{max(r.oldest, other.oldest), min(r.newest, other.newest)}
}

// versions is what the broker serves, and what this client has settled on.
type versions struct {
	served   map[kmsg.Key]versionRange // nil before the handshake
	features map[string]int16
	limits   map[kmsg.Key]versionRange
	chosen   map[kmsg.Key]int16
}

func newVersions() *versions {
	return &versions{
		features: map[string]int16{},
		limits:   map[kmsg.Key]versionRange{kmsg.Produce: {oldestProduce, math.MaxInt16}},
		chosen:   map[kmsg.Key]int16{},
	}
}

// AtLeast keeps the client from speaking an API's older versions.
func (c *Client) AtLeast(key kmsg.Key, version int16) {
	c.limit(key, versionRange{version, math.MaxInt16})
}

// AtMost keeps the client from speaking an API's newer versions.
func (c *Client) AtMost(key kmsg.Key, version int16) { c.limit(key, versionRange{0, version}) }

func (c *Client) limit(key kmsg.Key, allowed versionRange) {
	if earlier, ok := c.versions.limits[key]; ok {
		allowed = allowed.within(earlier)
	}
	c.versions.limits[key] = allowed
	if version := c.versions.chosen[key]; version < allowed.oldest || version > allowed.newest {
		delete(c.versions.chosen, key)
	}
}

// Handshake learns which versions the cluster serves, unless that is known.
// Ask does it by itself.
func (c *Client) Handshake() error {
	if c.versions.served != nil {
		return nil
	}
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "quipu-sim", "1"
	request.Version = 3 + int16(c.Rand().IntN(2))
	answer, err := c.exchange(c.AnyBroker(), request, 0)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ApiVersionsResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		c.Complain("ApiVersions failed: %w", err)
		return err
	}
	c.versions.served = map[kmsg.Key]versionRange{}
	for _, api := range response.ApiKeys {
		c.versions.served[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	for _, feature := range response.FinalizedFeatures {
		c.versions.features[feature.Name] = feature.MaxVersionLevel
	}
	return nil
}

// Feature is the level at which the cluster has finalized a feature, after the handshake.
func (c *Client) Feature(name string) int16 { return c.versions.features[name] }

// Version is the version of an API that the client speaks, after the handshake.
func (c *Client) Version(key kmsg.Key) int16 {
	v := c.versions
	if version, ok := v.chosen[key]; ok {
		return version
	}
	allowed, served := v.served[key]
	allowed.newest = min(allowed.newest, key.Request().MaxVersion())
	if limit, ok := v.limits[key]; ok {
		allowed = allowed.within(limit)
	}
	if (key == kmsg.Produce || key == kmsg.Fetch) && c.Version(kmsg.Metadata) < MetadataWithIDs {
		allowed.newest = min(allowed.newest, ByTopicID-1)
	}
	if !served || allowed.oldest > allowed.newest {
		panic(fmt.Sprintf("client: %s and the broker have no version of %s in common", c.Name(), key.Name()))
	}
	v.chosen[key] = allowed.newest
	if c.options.OldVersions {
		v.chosen[key] -= int16(c.Rand().IntN(int(allowed.newest-allowed.oldest) + 1))
	}
	return v.chosen[key]
}

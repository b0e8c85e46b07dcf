package client

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/assert"
)

// The versions at which the protocol gained what these clients care about.
const (
	oldestProduce              = 3 // older ones are advertised, and refused
	produceWithZstd            = 7
	fetchWithSessions          = 7
	fetchWithEpoch             = 9
	metadataWithAutoCreateFlag = 4 // before it, to name a topic is to create it
	metadataWithEpochs         = 7

	// MetadataWithIDs is the first version of Metadata that gives topic ids.
	MetadataWithIDs = 10
	// ByTopicID is the first version of Produce and of Fetch that names topics by id (KIP-516).
	ByTopicID = 13
)

type versionRange struct{ oldest, newest int16 }

func (r versionRange) intersect(other versionRange) versionRange {
	return versionRange{max(r.oldest, other.oldest), min(r.newest, other.newest)}
}

// Versions decides which version of each API a client speaks.
type Versions struct {
	client *Client
	*negotiated
}

// negotiated is the versions that the cluster serves, and those that a client and its forks have chosen.
type negotiated struct {
	served   map[kmsg.Key]versionRange // nil before the handshake
	features map[string]int16
	limits   map[kmsg.Key]versionRange
	chosen   map[kmsg.Key]int16
}

func newNegotiated() *negotiated {
	return &negotiated{
		features: map[string]int16{},
		limits:   map[kmsg.Key]versionRange{kmsg.Produce: {oldestProduce, math.MaxInt16}},
		chosen:   map[kmsg.Key]int16{},
	}
}

// AtLeast keeps the client from speaking an API's older versions.
func (v *Versions) AtLeast(key kmsg.Key, version int16) {
	v.limit(key, versionRange{version, math.MaxInt16})
}

// AtMost keeps the client from speaking an API's newer versions.
func (v *Versions) AtMost(key kmsg.Key, version int16) { v.limit(key, versionRange{0, version}) }

func (v *Versions) limit(key kmsg.Key, allowed versionRange) {
	if earlier, ok := v.limits[key]; ok {
		allowed = allowed.intersect(earlier)
	}
	v.limits[key] = allowed
	if version := v.chosen[key]; version < allowed.oldest || version > allowed.newest {
		delete(v.chosen, key)
	}
}

// Handshake sends ApiVersions, unless that has succeeded before. [Client.Request] calls it.
func (v *Versions) Handshake() error {
	if v.served != nil {
		return nil
	}
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "quipu-sim", "1"
	request.Version = 3 + int16(v.client.Rand().IntN(2))
	answer, err := v.client.roundTrip(v.client.AnyBroker(), request, 0)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ApiVersionsResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		v.client.ReportBadResponse("ApiVersions failed: %w", err)
		return err
	}
	v.served = map[kmsg.Key]versionRange{}
	for _, api := range response.ApiKeys {
		v.served[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	for _, feature := range response.FinalizedFeatures {
		v.features[feature.Name] = feature.MaxVersionLevel
	}
	return nil
}

// Feature is the level at which the cluster has finalized a feature, after the handshake.
func (v *Versions) Feature(name string) int16 { return v.features[name] }

// Version is the version of an API that the client speaks, after the handshake.
func (v *Versions) Version(key kmsg.Key) int16 {
	if version, ok := v.chosen[key]; ok {
		return version
	}
	allowed, served := v.served[key]
	allowed.newest = min(allowed.newest, key.Request().MaxVersion())
	if limit, ok := v.limits[key]; ok {
		allowed = allowed.intersect(limit)
	}
	if (key == kmsg.Produce || key == kmsg.Fetch) && v.Version(kmsg.Metadata) < MetadataWithIDs {
		allowed.newest = min(allowed.newest, ByTopicID-1)
	}
	if !served || allowed.oldest > allowed.newest {
		assert.Failf("client %s and the broker have no version of %s in common", v.client.Name(), key.Name())
	}
	v.chosen[key] = allowed.newest
	if v.client.options.OldVersions {
		v.chosen[key] -= int16(v.client.Rand().IntN(int(allowed.newest-allowed.oldest) + 1))
	}
	return v.chosen[key]
}

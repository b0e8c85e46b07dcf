package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// API is one row of the table of what a broker serves.
type API struct {
	Key kmsg.Key
	// Min and Max are the versions served.
	Min, Max int16
	// Advertised is the lowest version that ApiVersions names.
	Advertised int16
	// MaxBytes is the largest frame taken. A request can decode to 80 times its
	// size, so this is what bounds the memory that one can claim.
	MaxBytes int
	// Access says who may call it, where clients authenticate.
	Access Access

	pipelined bool
	anyNode   bool
	paced     bool
	precheck  func(version int16, body []byte) error
	prepare   func(kmsg.Request) any
	handle    func(*Call)
	lookahead func(*Call)
	observe   func(*Call)

	decodedSize   func(version int16, body []byte) int
	firstFlexible int16
}

// Serve makes the row for the API whose request is R. limit is its largest request, in bytes.
func Serve[R kmsg.Request](minVersion, maxVersion int16, limit int, handler func(*Call, R)) API {
	var request R
	return API{
		Key: kmsg.Key(request.Key()), Min: minVersion, Max: maxVersion, Advertised: minVersion, MaxBytes: limit,
		handle: func(call *Call) { handler(call, call.request.(R)) },
	}
}

// Pipelined lets the API's calls start before earlier ones on the connection have been
// answered, once those have called [Call.LetNextStart].
func (a API) Pipelined() API {
	a.pipelined = true
	return a
}

// Paced is for an API of which one call can take long, or much memory. Its calls start a few
// in each turn of the loop, and large ones wait while others as large are in progress.
func (a API) Paced() API {
	a.paced = true
	return a
}

// AdvertisedFrom names older versions in ApiVersions, though they are refused.
func (a API) AdvertisedFrom(version int16) API {
	a.Advertised = version
	return a
}

// WithPrepare adds two pure steps that run off the loop. precheck sees the body before it is
// decoded, and its error closes the connection. prepare sees the decoded request, and its
// result becomes [Call.Prepared].
func (a API) WithPrepare(precheck func(version int16, body []byte) error, prepare func(kmsg.Request) any) API {
	a.precheck, a.prepare = precheck, prepare
	return a
}

// WithLookahead has begin called for each of the next few calls that wait behind one of the same API, with their
// Caller set, so that slow work on them can start before their turn. It must not end them.
func (a API) WithLookahead(begin func(*Call)) API {
	a.lookahead = begin
	return a
}

// Observed shows observe each call whose caller is known, before the API's rule and its handler.
func (a API) Observed(observe func(*Call)) API {
	a.observe = observe
	return a
}

// WithDecodedSize is for an API whose requests are mostly bytes that decoding does not copy.
// decodedSize tells how much memory the rest of one will take, in place of a guess from its length.
func (a API) WithDecodedSize(decodedSize func(version int16, body []byte) int) API {
	request := a.Key.Request()
	for a.decodedSize = decodedSize; a.firstFlexible <= a.Max; a.firstFlexible++ {
		if request.SetVersion(a.firstFlexible); request.IsFlexible() {
			break
		}
	}
	return a
}

func (a *API) serves(version int16) bool { return a.Min <= version && version <= a.Max }

// apiTable holds the APIs by key, and is the client port's env.Protocol.
type apiTable []*API

func (t apiTable) find(key uint16) *API {
	if int(key) < len(t) {
		return t[key]
	}
	return nil
}

func (t apiTable) Limit(key uint16) int {
	if api := t.find(key); api != nil {
		return api.MaxBytes
	}
	if int(key) <= kmsg.MaxKey {
		return maxUnsupportedBytes
	}
	return 0
}

// typicalDecodedBytes is what each byte of a list of the shortest names decodes to.
const typicalDecodedBytes = 32

// DecodedSize implements [env.DecodedSizer].
func (t apiTable) DecodedSize(frame []byte) int {
	api := t.find(binary.BigEndian.Uint16(frame))
	if api == nil || api.decodedSize == nil || len(frame) < fixedHeaderBytes {
		return typicalDecodedBytes * len(frame)
	}
	version := int16(binary.BigEndian.Uint16(frame[2:]))
	_, body, _ := splitHeader(frame[fixedHeaderBytes:], version >= api.firstFlexible)
	return api.decodedSize(version, body)
}

// fixedHeaderBytes is a request's key, version and correlation id.
const fixedHeaderBytes = 8

// splitHeader reads the rest of a header.
func splitHeader(rest []byte, flexible bool) (clientID, body []byte, ok bool) {
	reader := kbin.Reader{Src: rest}
	if length := reader.Int16(); length > 0 {
		clientID = reader.Span(int(length))
	}
	if flexible {
		SkipTags(&reader)
	}
	return clientID, reader.Src, reader.Ok()
}

var errTruncatedHeader = errors.New("the request's header is cut off")

// Decode gives a [*Call], or an unsupportedRequest for an API or a version that is not served.
func (t apiTable) Decode(frame []byte) (any, error) {
	if len(frame) < fixedHeaderBytes {
		return nil, errTruncatedHeader
	}
	key, version := binary.BigEndian.Uint16(frame), int16(binary.BigEndian.Uint16(frame[2:]))
	api := t.find(key)
	if api == nil || !api.serves(version) && api.Key != kmsg.ApiVersions {
		clientID, _, _ := splitHeader(frame[fixedHeaderBytes:], false)
		return unsupportedRequest{key: kmsg.Key(key), version: version, clientID: string(clientID[:min(len(clientID), maxLoggedBytes)])}, nil
	}
	call := &Call{api: api, size: len(frame), request: api.Key.Request(), correlationID: int32(binary.BigEndian.Uint32(frame[4:]))}
	if !api.serves(version) {
		call.unsupportedVersion = true
		return call, nil
	}
	call.request.SetVersion(version)
	if err := call.decode(frame[fixedHeaderBytes:]); err != nil {
		return nil, fmt.Errorf("decoding %s v%d: %w", api.Key.Name(), version, err)
	}
	return call, nil
}

// decode reads the rest of the header, and the body.
func (c *Call) decode(rest []byte) error {
	clientID, body, ok := splitHeader(rest, c.request.IsFlexible())
	if !ok {
		return errTruncatedHeader
	}
	c.ClientID = string(clientID)
	if c.api.precheck != nil {
		if err := c.api.precheck(c.request.GetVersion(), body); err != nil {
			return err
		}
	}
	if err := c.request.ReadFrom(body); err != nil {
		return err
	}
	if len(body) > uncountedBytes {
		parts, err := countParts(c.request)
		if err != nil {
			return err
		}
		c.weight = parts + int64(len(body)/bytesPerPart)
	}
	if c.api.prepare != nil {
		c.Prepared = c.api.prepare(c.request)
	}
	return nil
}

// SkipTags reads past a list of tagged fields (KIP-482), and returns how many it held. It
// stops at the end of the input, whatever count the list claims.
func SkipTags(reader *kbin.Reader) (count int) {
	for left := reader.Uvarint(); left > 0 && reader.Ok(); left-- {
		reader.Uvarint()
		reader.Span(int(reader.Uvarint()))
		count++
	}
	return count
}

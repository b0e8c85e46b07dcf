package simtest

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

const (
	lengthSize = 4
	// maxRequestSize is above what a node takes by default, and below the first bytes of TLS or HTTP read as a length.
	maxRequestSize = 256 << 20
)

// decodeRequest reads a frame with its length. The request is nil if it cannot be read, and is then left to the node.
func decodeRequest(frame []byte) (request kmsg.Request, correlation int32, client string) {
	reader := kbin.Reader{Src: frame[lengthSize:]}
	request = kmsg.RequestForKey(reader.Int16())
	version := reader.Int16()
	correlation = reader.Int32()
	if id := reader.NullableString(); id != nil {
		client = *id
	}
	if request == nil || version < 0 || version > request.MaxVersion() {
		return nil, 0, ""
	}
	if request.SetVersion(version); request.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if !reader.Ok() || request.ReadFrom(reader.Src) != nil {
		return nil, 0, ""
	}
	return request, correlation, client
}

// decodeResponse reads a frame without its length.
func decodeResponse(request kmsg.Request, frame []byte) (kmsg.Response, error) {
	reader := kbin.Reader{Src: frame}
	if reader.Int32(); request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&reader)
	}
	response := request.ResponseKind()
	return response, response.ReadFrom(reader.Src)
}

func correlationOf(reply []byte) int32 {
	if len(reply) < 4 {
		return -1
	}
	return int32(binary.BigEndian.Uint32(reply))
}

// ask sends a request of simtest's own to a node, past the faults on the program's connections.
// It waits for the reply until giveUp reports true.
func ask[R kmsg.Response](task *world.Task, node *cluster.Node, version int16, request kmsg.Request, giveUp func() bool) (none R, err error) {
	if node == nil {
		return none, world.ErrRefused
	}
	conn, err := task.DialWithin(node.Address(env.ClientPort), time.Second)
	if err != nil {
		return none, err
	}
	defer conn.Close()
	request.SetVersion(version)
	conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("simtest")).AppendRequest(nil, request, 1))
	for {
		frame, err := conn.Read(5 * pollInterval)
		if errors.Is(err, world.ErrTimeout) && !giveUp() {
			continue
		}
		if err != nil {
			return none, err
		}
		response, err := decodeResponse(request, frame)
		return response.(R), err
	}
}

// after gives a function that reports whether d has passed.
func after(task *world.Task, d time.Duration) func() bool {
	end := task.Now() + d
	return func() bool { return task.Now() >= end }
}

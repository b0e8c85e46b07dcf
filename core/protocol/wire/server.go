package wire

import (
	"log/slog"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/env"
)

// Identity is what the server knows of its own node: what ApiVersions reports, and whether
// clients should be sent elsewhere (redirect.go).
type Identity struct {
	Cluster string
	Node    ids.Node
	// Features gives the features as they are now.
	Features func() []Feature
	// Stale, unless it is nil, reports that the other nodes may know better where clients should go.
	// Leads, which goes with it, reports that the node still serves some partition.
	Stale, Leads func() bool
}

// Feature is a cluster-wide protocol level that clients look for (KIP-584).
type Feature struct {
	Name string
	// Level is the cluster's, and Min and Max are those that this node can run at.
	Level, Min, Max int16
}

// Server answers clients from a table of APIs.
type Server struct {
	identity      Identity
	clock         env.Clock
	log           *slog.Logger
	authenticator Authenticator
	table         apiTable
	replyBuffer   []byte
	pacer         *limit.Pacer
	// largeCalls bounds the total weight of the paced calls in progress. Their handlers keep
	// the decoded requests, also while they wait for the controller.
	largeCalls limit.Semaphore

	throttling throttling

	closeLog  closeLog
	listeners []Listener
	latencies []Latency // by key, like the table
}

// Listen starts serving the APIs at the client port, which has those listeners. With a nil authenticator, anyone may do anything.
func Listen(e env.Env, identity Identity, listeners []Listener, authenticator Authenticator, apis []API) *Server {
	s := &Server{identity: identity, clock: e.Clock, log: e.Log, listeners: listeners, authenticator: authenticator, pacer: limit.NewPacer(e.Clock)}
	s.largeCalls.Capacity = MaxParts
	for i := range apis {
		api := &apis[i]
		for len(s.table) <= int(api.Key) {
			s.table = append(s.table, nil)
		}
		s.table[api.Key] = api
	}
	s.latencies = make([]Latency, len(s.table))
	var protocol env.Protocol = s.table
	if authenticator != nil {
		protocol = preAuthTable{s.table}
	}
	e.Network.Accept(env.ClientPort, protocol, func(conn env.Conn) env.Receiver {
		c := &connection{server: s, conn: conn, listener: &listeners[0]}
		if accepted, ok := conn.(env.ListenerConn); ok {
			c.listener = &listeners[accepted.Listener()]
		}
		c.listener.connections++
		if authenticator != nil {
			c.session = authenticator.NewSession(conn, c.listener.Listener, func() {
				c.close()
				c.startReadyCalls()
			})
		}
		return c
	})
	return s
}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// APIVersions is the handler that tells a client what the table holds.
func APIVersions(call *Call, request *kmsg.ApiVersionsRequest) {
	s := call.connection.(*connection).server
	response := kmsg.NewPtrApiVersionsResponse()
	if call.unsupportedVersion {
		// The request is left at version 0, which every client can read.
		response.ErrorCode = kerr.UnsupportedVersion.Code
		response.ApiKeys = append(response.ApiKeys, call.api.versions())
	} else if refused := s.checkAPIVersionsRequest(request); refused != nil {
		response.ErrorCode = refused.Code
	} else {
		s.describeAPIs(response)
	}
	call.Reply(response)
}

func (s *Server) checkAPIVersionsRequest(request *kmsg.ApiVersionsRequest) *kerr.Error {
	if request.Version >= 3 && (!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)) {
		return kerr.InvalidRequest
	}
	if request.Version < 5 {
		return nil
	}
	// A client may say whom it meant to reach: both cluster and node, or neither.
	switch namesCluster := request.ClusterID != nil; {
	case namesCluster != (request.NodeID != -1):
		return kerr.InvalidRequest
	case namesCluster && (*request.ClusterID != s.identity.Cluster || ids.Node(request.NodeID) != s.identity.Node):
		return kerr.RebootstrapRequired
	}
	return nil
}

func (s *Server) describeAPIs(response *kmsg.ApiVersionsResponse) {
	for _, api := range s.table {
		if api != nil {
			response.ApiKeys = append(response.ApiKeys, api.versions())
		}
	}
	for _, feature := range s.identity.Features() {
		// Levels only rise, so their sum tells a later set from an earlier.
		response.FinalizedFeaturesEpoch = max(response.FinalizedFeaturesEpoch, 0) + int64(feature.Level)
		response.SupportedFeatures = append(response.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: feature.Name, MinVersion: feature.Min, MaxVersion: feature.Max})
		response.FinalizedFeatures = append(response.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: feature.Name, MinVersionLevel: feature.Level, MaxVersionLevel: feature.Level})
	}
}

func (a *API) versions() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: a.Key.Int16(), MinVersion: a.Advertised, MaxVersion: a.Max}
}

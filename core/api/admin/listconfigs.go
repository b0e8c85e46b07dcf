package admin

import (
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/wire"
)

// listedKinds are the kinds of resource that Kafka lists. Quipu has no loggers
// to set, and no subscriptions to client metrics, so those two lists are empty.
var listedKinds = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
}

// ListConfigResources lists the things that have settings. It is the only way to
// find a group that has been given some, and has no members or offsets yet.
func (a *Admin) ListConfigResources(call *wire.Call, req *kmsg.ListConfigResourcesRequest) {
	resp := kmsg.NewPtrListConfigResourcesResponse()
	if slices.ContainsFunc(req.ResourceTypes, func(kind int8) bool { return !slices.Contains(listedKinds, kmsg.ConfigResourceType(kind)) }) {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
	} else if req.Version > 0 { // version 0 asks about client metrics only
		for _, kind := range listedKinds {
			if len(req.ResourceTypes) > 0 && !slices.Contains(req.ResourceTypes, int8(kind)) {
				continue
			}
			for _, name := range a.namesOf(kind) {
				resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
			}
		}
	}
	call.Reply(resp)
}

func (a *Admin) namesOf(kind kmsg.ConfigResourceType) (names []string) {
	image := a.cluster.Image()
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		for _, topic := range image.Topics() {
			names = append(names, topic.Name)
		}
	case kmsg.ConfigResourceTypeBroker:
		for _, node := range image.Nodes() {
			if isListed(node) {
				names = append(names, strconv.Itoa(int(node.ID)))
			}
		}
	case kmsg.ConfigResourceTypeGroupConfig:
		names = slices.Sorted(maps.Keys(image.GroupSettings))
	}
	return names
}

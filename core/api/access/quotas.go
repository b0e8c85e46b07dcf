package access

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/protocol/auth"
)

// AlterClientQuotas repeats a denial for each entity.
var AlterClientQuotas = rule("ALTER_CONFIGS on the cluster", func(c check, req *kmsg.AlterClientQuotasRequest) {
	err := c.Require(auth.AlterConfigs, auth.Cluster)
	if err == nil {
		return
	}
	code, message := apierr.Code(err), apierr.Message(err)
	c.call.Reply(&kmsg.AlterClientQuotasResponse{Entries: mapItems(req.Entries, func(entry kmsg.AlterClientQuotasRequestEntry) kmsg.AlterClientQuotasResponseEntry {
		entity := mapItems(entry.Entity, func(part kmsg.AlterClientQuotasRequestEntryEntity) kmsg.AlterClientQuotasResponseEntryEntity {
			return kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name}
		})
		return kmsg.AlterClientQuotasResponseEntry{ErrorCode: code, ErrorMessage: message, Entity: entity}
	})})
})

package image

import "quipu/core/protocol/quota"

// AlterClientQuota sets and removes quotas of one entity (KIP-546). The sender has validated it, and has
// checked for feature.Quotas.
type AlterClientQuota struct {
	Entity  quota.Entity   `cbor:"1,keyasint"`
	Changes []quota.Change `cbor:"2,keyasint"`
}

func (r *AlterClientQuota) apply(t *transition) error {
	return t.image.Quotas.Alter(r.Entity, r.Changes)
}

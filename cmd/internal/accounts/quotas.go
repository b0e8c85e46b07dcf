package accounts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

// Quota is one limit of one entity. Backups store it, so its fields keep their numbers.
type Quota struct {
	// Entity has a name for each of its types, such as user and client-id. A nil name stands for the default.
	Entity map[string]*string `cbor:"1,keyasint"`
	Key    string             `cbor:"2,keyasint"`
	Value  float64            `cbor:"3,keyasint"`
}

// String names the quota without its value, as in: producer_byte_rate of user "ann".
func (q Quota) String() string {
	var parts []string
	for kind, name := range q.Entity {
		if name == nil {
			parts = append(parts, "the default "+kind)
		} else {
			parts = append(parts, fmt.Sprintf("%s %q", kind, *name))
		}
	}
	slices.Sort(parts)
	return q.Key + " of " + strings.Join(parts, " and ")
}

// ReadQuotas gives all of a cluster's client quotas.
func ReadQuotas(ctx context.Context, cluster *kgo.Client) (quotas []Quota, _ error) {
	response, err := ask(ctx, cluster, kmsg.NewPtrDescribeClientQuotasRequest(), func(r *kmsg.DescribeClientQuotasResponse) error {
		return client.ErrorForCode(r.ErrorCode, r.ErrorMessage)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the quotas: %w", err)
	}
	for _, entry := range response.Entries {
		entity := map[string]*string{}
		for _, part := range entry.Entity {
			entity[part.Type] = part.Name
		}
		for _, value := range entry.Values {
			quotas = append(quotas, Quota{entity, value.Key, value.Value})
		}
	}
	return quotas, nil
}

// WriteQuotas sets the quotas on the target. One that has another value there is written over only under
// replace. It gives a line for each that is left out, because of that or because the target has no such kind of quota.
func WriteQuotas(ctx context.Context, target *kgo.Client, quotas []Quota, replace bool) (leftOut []string, _ error) {
	if len(quotas) == 0 {
		return nil, nil
	}
	found, err := ReadQuotas(ctx, target)
	if err != nil {
		return nil, err
	}
	present := map[string]float64{}
	for _, q := range found {
		present[q.String()] = q.Value
	}
	// A request may name an entity once, and one key that is refused would take the entity's others with it.
	byKey := map[string][]kmsg.AlterClientQuotasRequestEntry{}
	for _, q := range quotas {
		if old, exists := present[q.String()]; !exists || old != q.Value && replace {
			byKey[q.Key] = append(byKey[q.Key], q.entry())
		} else if old != q.Value {
			leftOut = append(leftOut, fmt.Sprintf("%s stays at %.f, and is not set to %.f", q, old, q.Value))
		}
	}
	for key, entries := range byKey {
		for some := range slices.Chunk(entries, perRequest) {
			refused, err := setQuotas(ctx, target, key, some)
			if leftOut = append(leftOut, refused...); err != nil {
				return leftOut, fmt.Errorf("setting quotas: %w", err)
			}
		}
	}
	slices.Sort(leftOut)
	return leftOut, nil
}

func (q Quota) entry() kmsg.AlterClientQuotasRequestEntry {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: q.Key, Value: q.Value}}}
	for kind, name := range q.Entity {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind, Name: name})
	}
	return entry
}

func setQuotas(ctx context.Context, target *kgo.Client, key string, entries []kmsg.AlterClientQuotasRequestEntry) (refused []string, _ error) {
	_, err := ask(ctx, target, &kmsg.AlterClientQuotasRequest{Entries: entries}, func(r *kmsg.AlterClientQuotasResponse) error {
		refused = nil
		for _, entry := range r.Entries {
			err := client.ErrorForCode(entry.ErrorCode, entry.ErrorMessage)
			if errors.Is(err, kerr.InvalidRequest) {
				q := Quota{Entity: map[string]*string{}, Key: key}
				for _, part := range entry.Entity {
					q.Entity[part.Type] = part.Name
				}
				refused = append(refused, fmt.Sprintf("%s is refused: %v", q, err))
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	return refused, err
}

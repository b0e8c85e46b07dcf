package txn

import (
	"fmt"

	"quipu/core/codec"
	"quipu/core/ids"
	"quipu/core/record"
)

// An id is one record in the journal, written whole at each change, so that
// compaction keeps just the last. But a transaction may gain ten thousand
// partitions one at a time. So each full page of them is a record of its own,
// written once, and the id's record holds only those after the last page.
const pageSize = 64

type key struct {
	ID string `cbor:"1,keyasint"`
	// Page counts from 1. It is 0 for the id's own record.
	Page int `cbor:"2,keyasint,omitempty"`
}

type value struct {
	Status     *status         `cbor:"1,keyasint,omitempty"`
	Pages      int             `cbor:"2,keyasint,omitempty"`
	Partitions []ids.Partition `cbor:"3,keyasint,omitempty"`
}

// changes gives the records that take an id from one status to another.
func changes(id string, before, after *status) (records []record.Record) {
	put := func(page int, v *value) {
		r := record.Record{Key: codec.Marshal(key{ID: id, Page: page})}
		if v != nil {
			r.Value = codec.Marshal(v)
		}
		records = append(records, r)
	}
	all := after.partitions.all
	had, pages, kept := len(before.partitions.all)/pageSize, len(all)/pageSize, 0
	if before.Phase == ongoing {
		kept = had // from any other phase, after is another transaction
	}
	for page := kept; page < pages; page++ {
		put(page+1, &value{Partitions: all[page*pageSize:][:pageSize]})
	}
	for page := pages; page < had; page++ {
		put(page+1, nil)
	}
	if after.Phase == absent {
		put(0, nil)
	} else {
		put(0, &value{Status: after, Pages: pages, Partitions: all[pages*pageSize:]})
	}
	return records
}

// stored is the latest value of each key, while a journal is being loaded.
type stored map[key]*value

func (s stored) apply(r record.Record) error {
	var k key
	if err := codec.Unmarshal(r.Key, &k); err != nil {
		return err
	}
	if r.Value == nil {
		delete(s, k)
		return nil
	}
	v := new(value)
	if err := codec.Unmarshal(r.Value, v); err != nil {
		return err
	}
	if k.Page == 0 && (v.Status == nil || v.Status.Phase == absent || v.Status.Phase > completeAbort) {
		return fmt.Errorf("the record of %q has no known state", k.ID)
	}
	s[k] = v
	return nil
}

// statuses puts each id together with its pages.
func (s stored) statuses() map[string]status {
	all := map[string]status{}
	for k, v := range s {
		if k.Page != 0 {
			continue
		}
		whole := *v.Status
		take := func(partitions []ids.Partition) {
			for _, p := range partitions {
				whole.partitions.add(p)
			}
		}
		for page := range v.Pages {
			if found := s[key{ID: k.ID, Page: page + 1}]; found != nil {
				take(found.Partitions)
			}
		}
		take(v.Partitions)
		all[k.ID] = whole
	}
	return all
}

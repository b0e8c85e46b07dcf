package docs_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"quipu/core"
	"quipu/core/protocol/wire"
)

func TestTheCompatibilityPageListsEveryAPI(t *testing.T) {
	rows := table{{"Key", "API", "Versions", "Largest request", "Needs"}}
	for _, api := range slices.SortedFunc(slices.Values(core.APIs()), func(a, b wire.API) int { return cmp.Compare(a.Key, b.Key) }) {
		versions := strconv.Itoa(int(api.Min))
		if api.Max > api.Min {
			versions += fmt.Sprint(" to ", api.Max)
		}
		if api.Advertised != api.Min {
			versions += fmt.Sprint(", advertised from ", api.Advertised)
		}
		limit := fmt.Sprint(api.MaxBytes>>10, " KiB")
		if api.MaxBytes%(1<<20) == 0 {
			limit = fmt.Sprint(api.MaxBytes>>20, " MiB")
		}
		rows = append(rows, []string{strconv.Itoa(int(api.Key)), api.Key.Name(), versions, limit, api.Access.Needs})
	}
	checkTable(t, "compatibility.md", "apis", rows)
}

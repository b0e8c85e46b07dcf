package produce

import "maps"

func (h *Handler) countRefusal(code int16) {
	if h.refusals == nil {
		h.refusals = map[int16]int64{}
	}
	h.refusals[code]++
}

// Refusals counts the batches that were answered with an error, by its code.
func (h *Handler) Refusals() map[int16]int64 { return maps.Clone(h.refusals) }

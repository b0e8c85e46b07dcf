# The long runs.

FUZZTIME ?= 1m

.PHONY: fuzz soak

# Runs every fuzz target, each for FUZZTIME.
fuzz:
	set -e; for target in $$(go test -list '^Fuzz' ./fuzz | grep '^Fuzz'); do \
		go test ./fuzz -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s; \
	done

# What CI runs a short form of: 2,000 seeds, real processes at full size, and fuzzing.
soak: build
	bin/quipu sim --seeds 1-2000
	SOAK=1 go test -count=1 -timeout 60m ./fuzz/process/...
	$(MAKE) fuzz

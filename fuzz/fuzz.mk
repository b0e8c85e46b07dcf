# The long runs.

FUZZTIME ?= 1m

.PHONY: fuzz properties race soak

# Runs every fuzz target, each for FUZZTIME. Some of them: make fuzz ONLY=Plan
fuzz:
	@fuzz/mutate $(FUZZTIME) $(ONLY)

# Runs the packages that have property tests, with 1,000 new cases for each.
properties:
	RAPID_CHECKS=1000 go test -C fuzz -count=1 -timeout 30m $$(grep -rl --include='*_test.go' pgregory.net/rapid cmd core disk fuzz invariants net node sim | sed 's|^|quipu/|; s|/[^/]*$$||' | sort -u)

# Runs the code that has goroutines under the race detector, which needs a C compiler. RACY picks among the tests of real processes.
race:
	CGO_ENABLED=1 go test -race -vet=off ./net/tcp ./net/jwks ./node/... ./disk/osdisk
	CGO_ENABLED=1 go test -race -vet=off -tags synctests ./node/simtest -run 'Lost|Move|Group|Connection|Failure'
	CGO_ENABLED=1 go test -C fuzz -race -vet=off ./process -run '$(RACY)'

# What CI runs a short form of: 2,000 seeds, properties, real processes at full size and under the race detector, chaos and fuzzing.
soak: build
	bin/quipu sim --seeds 1-2000
	$(MAKE) properties
	SOAK=1 go test -C fuzz -count=1 -timeout 60m -p 1 ./process/... ./workers ./deploy
	$(MAKE) race
	$(MAKE) chaos
	$(MAKE) fuzz

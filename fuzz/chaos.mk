# Real processes under faults, judged by the simulator's checkers. See docs/simulation.md.

.PHONY: chaos

# make chaos DURATION=10m SEED=7. With no SEED it picks one. SET='key=value ...' gives the nodes settings.
chaos:
	cd fuzz/chaos && go test -count=1 -timeout 0 -v -run '^TestChaos$$' \
		-set '$(SET)' -duration $(or $(DURATION),2m) $(if $(filter-out file undefined,$(origin SEED)),-seed $(SEED))

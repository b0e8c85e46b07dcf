.PHONY: sim sim-safeguards sim-seeds sim-coverage mutants

# Runs one seed of the simulator. With no SEED, it picks one and prints it.
sim: build
	bin/quipu sim $(if $(SEED),--seed $(SEED))

# Searches for each safeguard's first seed, and reports the seeds and seconds that it took.
sim-safeguards: build
	bin/quipu sim safeguards --find --from $(or $(FROM),1)

# Replaces the listed seeds that a change has moved, and builds them in.
sim-seeds: build
	bin/quipu sim safeguards --refresh --save sim/safeguards.txt
	$(MAKE) build

# Reports how many statements of each package in core a campaign alone runs. The profile stays in bin/.
sim-coverage:
	rm -rf bin/coverage && mkdir -p bin/coverage
	go build -cover -coverpkg=./core/...,./cmd/quipu -o bin/quipu-cover ./cmd/quipu
	GOCOVERDIR=bin/coverage bin/quipu-cover sim --seeds $(or $(SEEDS),1-2000)
	go tool covdata textfmt -i bin/coverage -o bin/sim.cover
	@awk '$$1 ~ /^quipu\/core\// { pkg = $$1; sub(/^quipu\//, "", pkg); sub(/\/[^\/]*$$/, "", pkg); all[pkg] += $$2; if ($$3) ran[pkg] += $$2 } \
		END { for (pkg in all) printf "%-40s %5.1f%% of %d statements\n", pkg, 100*ran[pkg]/all[pkg], all[pkg] }' bin/sim.cover | sort

# Measures the simulator: how many mechanical changes to core do its seeds notice? The same command resumes.
# make mutants [SEED=N] [PACKAGE=core/storage] [BUDGET=10m] [COUNT=200] [SEEDS=300] [QUICK=1]
mutants:
	@go run -C fuzz ./mutants $(if $(SEED),--seed $(SEED)) $(if $(PACKAGE),--package $(PACKAGE)) $(if $(BUDGET),--budget $(BUDGET)) \
		$(if $(COUNT),--count $(COUNT)) $(if $(QUICK),--quick) $(if $(SEEDS),--seeds $(SEEDS))

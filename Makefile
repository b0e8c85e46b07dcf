# build, run, test and sim need only Go.

SEED ?= 1

.PHONY: build run test sim bench scale

# Writes bin/quipu.
build:
	CGO_ENABLED=0 go build -trimpath -o bin/quipu ./cmd/quipu

# Serves one node on 127.0.0.1:9092, with its data in ./quipu-data.
run: build
	bin/quipu serve

test:
	go test ./...

# Runs one seed of the simulator: make sim SEED=42
sim: build
	bin/quipu sim --seed $(SEED)

# Compares Quipu with a warm Apache Kafka, which needs Linux, Java 17 and Maven.
# Shorter runs: make bench ONLY=small NODES=1 BENCH='--rounds 3 --warm 20s'
bench: build
	go run ./cmd/compare $(if $(ONLY),--only $(ONLY)) $(if $(NODES),--nodes $(NODES)) $(BENCH)

# Measures Quipu at one and at ten times each size, which needs Linux and 11 GB of disk.
scale: build
	go run ./cmd/compare --scale $(if $(ONLY),--only $(ONLY)) $(BENCH)

-include fuzz/interop.mk fuzz/fuzz.mk

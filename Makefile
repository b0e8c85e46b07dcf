# Everything here needs only Go, except bench, which also needs Java 17 and Maven.

SEED ?= 1

.PHONY: build run test sim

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

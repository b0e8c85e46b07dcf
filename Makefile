# build, run, test and sim need only Go.

# One set of flags for every target, so that each package is compiled once.
export CGO_ENABLED = 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

.PHONY: build dist image run test bench scale

# Writes bin/quipu.
build:
	go build -o bin/quipu ./cmd/quipu

# Packs the binary and the manual into dist/. For another platform: make dist GOOS=darwin GOARCH=arm64
dist: NAME = quipu-$(shell git describe --tags --always --dirty 2>/dev/null || echo devel)-$(or $(GOOS),$(shell go env GOOS))-$(or $(GOARCH),$(shell go env GOARCH))
dist:
	mkdir -p dist/$(NAME)/docs/deploy
	go build -buildvcs=auto -o dist/$(NAME)/quipu ./cmd/quipu
	cp README.md dist/$(NAME)
	cp $(filter-out %.go,$(wildcard docs/*.*)) dist/$(NAME)/docs
	cp $(wildcard docs/deploy/*.*) docs/deploy/make-secrets dist/$(NAME)/docs/deploy
	tar -C dist -czf dist/$(NAME).tar.gz $(NAME)
	rm -r dist/$(NAME)

# Writes a container image to dist/quipu-image.tar, with no Docker engine. Also: make image GOARCH=arm64 IMAGE=example.com/quipu:1
IMAGE ?= quipu:latest
image:
	GOOS=linux go build -buildvcs=auto -ldflags='-s -w' -o dist/image/quipu ./cmd/quipu
	GOOS= GOARCH= go run -C fuzz ./deploy --binary ../dist/image/quipu --tag '$(IMAGE)' --output ../dist/quipu-image.tar
	rm -r dist/image

# Serves one node on 127.0.0.1:9092, with its data in ./quipu-data and its console at http://127.0.0.1:9644.
run: build
	bin/quipu serve --http 127.0.0.1:9644

# Tests both modules. fuzz requires the root one, so from there one command can run all packages side by side.
# No result is cached, since Go does not see that the tests of real processes depend on the binary.
# The property tests draw the same cases each time. `make properties` draws new ones.
# The tag synctests changes franz-go's mutexes, so only simtest gets it, and only what lies between the two is compiled again.
test:
	RAPID_SEED=1 go test -C fuzz -count=1 quipu/...
	go test -C fuzz -tags synctests quipu/node/simtest/...

# Compares Quipu with a warm Apache Kafka, which needs Linux, Java 17 and Maven.
# Shorter runs: make bench ONLY=small NODES=1 BENCH='--rounds 3 --warm 20s'
bench: build
	go run ./cmd/compare $(if $(ONLY),--only $(ONLY)) $(if $(NODES),--nodes $(NODES)) $(BENCH)

# Measures Quipu at one and at ten times each size, which needs Linux and 11 GB of disk.
scale: build
	go run ./cmd/compare --scale $(if $(ONLY),--only $(ONLY)) $(BENCH)

-include sim/sim.mk fuzz/interop.mk fuzz/fuzz.mk fuzz/chaos.mk

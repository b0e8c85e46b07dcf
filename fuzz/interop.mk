# Real Kafka clients and tools against real Quipu processes. See docs/clients.md.

INTEROP = go test -C fuzz -tags interop -count=1 -parallel 3 ./interop ./simclients $(if $(RUN),-v -run '$(RUN)')

.PHONY: interop interop-short interop-install interop-worker

# Everything, at full size. RUN picks tests: make interop RUN=Group/sarama
interop: interop-install $(if $(RUN),,interop-worker)
	SOAK=1 $(INTEROP) -timeout 60m

# Every client, with fewer records and kills.
interop-short: interop-install
	$(INTEROP) -timeout 10m

# The other way round: the worker's tests against three nodes of Apache Kafka.
interop-worker:
	go test -C fuzz -tags interop -count=1 -timeout 30m ./workers -run OnApacheKafka

interop-install:
	fuzz/interop/install

"""Drives Quipu through kafka-python. Package quipu/fuzz/interop describes the calls."""

import logging
import signal
import sys
from contextlib import closing

from kafka import KafkaConsumer, KafkaProducer


def produce(brokers: str, topic: str) -> None:
    """Write each line of standard input, and raise if any fails."""
    producer = KafkaProducer(bootstrap_servers=brokers.split(","), acks="all")
    futures = [producer.send(topic, key=line, value=line) for line in map(bytes.strip, sys.stdin.buffer)]
    for future in futures:
        future.get()
    producer.close()


def consume(brokers: str, topic: str, group: str) -> None:
    """Print records until SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=brokers.split(","),
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        heartbeat_interval_ms=300,
    )
    with closing(consumer):
        while True:
            # With a short timeout, the library can miss an assignment that arrives between two polls.
            for records in consumer.poll(timeout_ms=600_000).values():
                for record in records:
                    print(record.partition, record.offset, record.key.decode(), record.value.decode(), flush=True)
            consumer.commit()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    logging.getLogger("kafka.net").setLevel(logging.WARNING)
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    else:
        consume(*sys.argv[2:5])

"""Drives Quipu through librdkafka. Package quipu/fuzz/interop describes the calls."""

import json
import os
import signal
import sys
import threading
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

POLL_SECONDS = 0.1
# librdkafka can wait for ever for a group coordinator that has left the cluster: see docs/clients.md.
WATCHDOG_SECONDS = 30
# How producers and consumers log in, as a JSON object of settings.
LOGIN = json.loads(os.environ.get("LOGIN_SETTINGS", "{}"))


def report(line: str, error: KafkaError | None, message: Message) -> None:
    """Print what became of a record."""
    outcome = f"failed {error}" if error else f"{message.partition()} {message.offset()}"
    print(line, outcome, flush=True)


def produce(brokers: str, topic: str) -> None:
    """Write each line of standard input, and print each outcome as it comes."""
    settings = {"bootstrap.servers": brokers, "enable.idempotence": True, "reconnect.backoff.max.ms": 500}
    producer = Producer(settings | LOGIN)
    done = threading.Event()

    def serve_reports() -> None:
        while not done.is_set():
            producer.poll(POLL_SECONDS)

    reporter = threading.Thread(target=serve_reports, daemon=True)
    reporter.start()
    for line in map(str.strip, sys.stdin):
        producer.produce(topic, key=line, value=line, on_delivery=partial(report, line))
    done.set()
    reporter.join()
    producer.flush()


def subscribe(brokers: str, topic: str, group: str, settings: dict[str, Any]) -> Consumer:
    """Return a member of the group."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": group, "auto.offset.reset": "earliest", **settings})
    consumer.subscribe([topic])
    return consumer


def text(data: bytes | None) -> str:
    """Return a key or a value as text."""
    return (data or b"").decode()


def consume(brokers: str, topic: str, group: str, protocol: str) -> None:
    """Print records until SIGTERM."""
    settings: dict[str, Any] = {"group.protocol": protocol, "auto.commit.interval.ms": 100, "check.crcs": True}
    if protocol == "classic":
        settings |= {"heartbeat.interval.ms": 300, "partition.assignment.strategy": "cooperative-sticky"}
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    consumer = subscribe(brokers, topic, group, settings | LOGIN)
    while not stop.is_set():
        for message in consumer.consume(1000, POLL_SECONDS):
            if message.error():
                raise KafkaException(message.error())
            print(message.partition(), message.offset(), text(message.key()), text(message.value()), flush=True)
    consumer.close()


def pipeline(brokers: str, source: str, sink: str, group: str, worker: str) -> None:
    """Copy records in transactions until killed. Any failure ends the process, and the next one cleans up."""
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": worker, "reconnect.backoff.max.ms": 500})
    producer.init_transactions()
    settings = {
        "group.instance.id": worker,
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
        "heartbeat.interval.ms": 300,
        "reconnect.backoff.max.ms": 500,
    }
    consumer = subscribe(brokers, source, group, settings)
    while True:
        messages = [message for message in consumer.consume(50, POLL_SECONDS) if not message.error()]
        if not messages:
            continue
        producer.begin_transaction()
        ends = {}
        for message in messages:
            producer.produce(sink, key=message.key(), value=message.value())
            ends[message.partition() or 0] = (message.offset() or 0) + 1
        offsets = [TopicPartition(source, partition, end) for partition, end in ends.items()]
        signal.alarm(WATCHDOG_SECONDS)
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        signal.alarm(0)
        print("open", flush=True)
        producer.commit_transaction()
        print("committed", flush=True)


def dump(brokers: str, topics: str, groups: str) -> None:
    """Print each partition's watermarks, the groups' commits in it, and its committed records."""
    settings: dict[str, Any] = {"bootstrap.servers": brokers, "enable.auto.commit": False, "enable.partition.eof": True}
    reader = Consumer({**settings, "group.id": "dump", "check.crcs": True, "fetch.wait.max.ms": 10})
    members = {group: Consumer({**settings, "group.id": group}) for group in groups.split(",")}
    for topic in topics.split(","):
        for index in sorted(reader.list_topics(topic).topics[topic].partitions):
            low, high = reader.get_watermark_offsets(TopicPartition(topic, index))
            print(topic, index, "watermarks", low, high)
            for group, member in members.items():
                commit = member.committed([TopicPartition(topic, index)])[0]
                print(topic, index, "commit", group, commit.offset, commit.metadata or "")
            reader.assign([TopicPartition(topic, index, low)])
            print_to_end(reader)


def print_to_end(reader: Consumer) -> None:
    """Print the records of the one partition that is assigned."""
    while True:
        message = reader.poll(POLL_SECONDS)
        if message is None:
            continue
        error = message.error()
        if error and error.name() == "_PARTITION_EOF":
            return
        if error:
            raise KafkaException(error)
        place = (message.topic(), message.partition(), message.offset())
        print(*place, message.timestamp(), message.key(), message.value(), message.headers())


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    elif sys.argv[1] == "consume":
        consume(*sys.argv[2:])
    elif sys.argv[1] == "dump":
        dump(*sys.argv[2:])
    else:
        pipeline(*sys.argv[2:])

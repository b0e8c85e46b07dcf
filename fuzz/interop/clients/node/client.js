// Drives Quipu through kafkajs. Package quipu/fuzz/interop describes the calls.
"use strict";

const { once } = require("node:events");
const { text } = require("node:stream/consumers");
const { Kafka, logLevel, Partitioners } = require("kafkajs");

/**
 * Writes each line of standard input.
 * @param {Kafka} kafka
 * @param {string} topic
 * @returns {Promise<void>}
 */
async function produce(kafka, topic) {
  const lines = (await text(process.stdin)).trim().split("\n");
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages: lines.map((line) => ({ key: line, value: line })) });
  await producer.disconnect();
}

/**
 * Prints records until SIGTERM.
 * @param {Kafka} kafka
 * @param {string} topic
 * @param {string} groupId
 * @returns {Promise<void>}
 */
async function consume(kafka, topic, groupId) {
  const stopped = once(process, "SIGTERM");
  const consumer = kafka.consumer({ groupId, heartbeatInterval: 300, maxWaitTimeInMs: 300 });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      console.log(`${partition} ${message.offset} ${message.key} ${message.value}`);
    },
  });
  await stopped;
  await consumer.disconnect();
}

const [call, brokers, topic, group] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: brokers.split(","),
  logLevel: logLevel.WARN,
  // Standard output is for records only.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
(call === "produce" ? produce(kafka, topic) : consume(kafka, topic, group)).catch((error) => {
  console.error(error);
  process.exit(1);
});

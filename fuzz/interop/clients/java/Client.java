import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Quipu through Kafka's own client. Package quipu/fuzz/interop describes the calls. */
public final class Client {
  private static final Duration POLL = Duration.ofMillis(100);

  private static volatile boolean stopping;

  private Client() {}

  /** Runs the call that the first argument names. */
  public static void main(String[] args) throws IOException {
    switch (args[0]) {
      case "produce" -> produce(args[1], args[2]);
      case "consume" -> consume(args[1], args[2], args[3], args[4]);
      case "pipeline" -> pipeline(args[1], args[2], args[3], args[4], args[5]);
      default -> throw new IllegalArgumentException("unknown call: " + args[0]);
    }
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> settings) {
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  private static KafkaConsumer<String, String> member(
      String brokers, String topic, String group, Map<String, Object> extra) {
    Map<String, Object> settings = new HashMap<>(extra);
    settings.put("bootstrap.servers", brokers);
    settings.put("group.id", group);
    settings.put("auto.offset.reset", "earliest");
    if (!"consumer".equals(settings.get("group.protocol"))) {
      settings.put("heartbeat.interval.ms", 300);
    }
    var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of(topic));
    return consumer;
  }

  /** Writes each line of standard input. By default the client is idempotent, with acks=all. */
  private static void produce(String brokers, String topic) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (input; var producer = producer(Map.of("bootstrap.servers", brokers))) {
      input.lines().forEach(line -> producer.send(new ProducerRecord<>(topic, line, line), (place, error) -> {
        String outcome = error == null ? place.partition() + " " + place.offset() : "failed " + error;
        System.out.println(line + " " + outcome);
      }));
    }
  }

  /** Prints records until SIGTERM. */
  private static void consume(String brokers, String topic, String group, String protocol) {
    Thread main = Thread.currentThread();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      stopping = true;
      try {
        main.join();
      } catch (InterruptedException interrupted) {
        Thread.currentThread().interrupt();
      }
    }));
    Map<String, Object> settings = Map.of("group.protocol", protocol, "auto.commit.interval.ms", 100);
    try (var consumer = member(brokers, topic, group, settings)) {
      while (!stopping) {
        for (ConsumerRecord<String, String> read : consumer.poll(POLL)) {
          System.out.println(read.partition() + " " + read.offset() + " " + read.key() + " " + read.value());
        }
      }
    }
    Runtime.getRuntime().halt(0); // or the status would be that of the signal
  }

  /** Copies records in transactions until killed. Any failure ends the process, and the next one cleans up. */
  private static void pipeline(String brokers, String source, String sink, String group, String worker) {
    Map<String, Object> settings = Map.of(
        "group.instance.id", worker,
        "enable.auto.commit", false,
        "isolation.level", "read_committed",
        "max.poll.records", 50);
    var producer = producer(Map.of("bootstrap.servers", brokers, "transactional.id", worker));
    producer.initTransactions();
    var consumer = member(brokers, source, group, settings);
    while (true) {
      ConsumerRecords<String, String> records = consumer.poll(POLL);
      if (records.isEmpty()) {
        continue;
      }
      producer.beginTransaction();
      for (ConsumerRecord<String, String> read : records) {
        producer.send(new ProducerRecord<>(sink, read.key(), read.value()));
      }
      producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
      System.out.println("open");
      producer.commitTransaction();
      System.out.println("committed");
    }
  }
}

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Settles COUNT records of a share group, each as its value says, and prints every delivery. */
public final class Queue {
  private Queue() {}

  /** Takes BROKERS TOPIC GROUP COUNT. */
  public static void main(String[] args) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[0],
            "group.id", args[2],
            "share.acknowledgement.mode", "explicit");
    var text = new StringDeserializer();
    try (var consumer = new KafkaShareConsumer<String, String>(settings, text, text)) {
      consumer.subscribe(List.of(args[1]));
      boolean renewed = false;
      for (int left = Integer.parseInt(args[3]); left > 0; ) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(200))) {
          int count = record.deliveryCount().orElseThrow();
          AcknowledgeType type = AcknowledgeType.ACCEPT;
          if (record.value().equals("reject")) {
            type = AcknowledgeType.REJECT;
          } else if (record.value().equals("release") && count == 1) {
            type = AcknowledgeType.RELEASE;
          } else if (record.value().equals("renew") && !renewed) {
            type = AcknowledgeType.RENEW;
            renewed = true;
          }
          if (type == AcknowledgeType.ACCEPT || type == AcknowledgeType.REJECT) {
            left--;
          }
          consumer.acknowledge(record, type);
          System.out.println(record.offset() + " " + count + " " + type);
        }
        for (var failure : consumer.commitSync().values()) {
          if (failure.isPresent()) {
            throw failure.get();
          }
        }
      }
    }
  }
}

import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** Counts words exactly once with Kafka Streams, through a repartition topic and a changelog. */
public final class WordCount {
  private WordCount() {}

  /** Takes the brokers, the topic of lines, the topic of counts and a folder for local state. */
  public static void main(String[] args) {
    var builder = new StreamsBuilder();
    builder.stream(args[1], Consumed.with(Serdes.String(), Serdes.String()))
        .flatMapValues(line -> List.of(line.split("[^A-Za-z]+")))
        .filter((key, word) -> !word.isEmpty())
        .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
        .count()
        .toStream()
        .mapValues(count -> Long.toString(count))
        .to(args[2], Produced.with(Serdes.String(), Serdes.String()));

    var settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", "word-count");
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("state.dir", args[3]);
    // A static member takes its place back at once after a crash.
    settings.put("main.consumer.group.instance.id", "only");
    settings.put("repartition.purge.interval.ms", 1000);

    var streams = new KafkaStreams(builder.build(), settings);
    streams.setStateListener((now, before) -> {
      if (now == KafkaStreams.State.ERROR) {
        Runtime.getRuntime().halt(1);
      }
    });
    streams.start();
  }
}

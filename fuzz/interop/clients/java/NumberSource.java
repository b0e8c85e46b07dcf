import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A Kafka Connect source that counts from 0, and goes on from the offset that Connect has stored. */
public final class NumberSource extends SourceConnector {
  private static final String VERSION = "1";

  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> given) {
    settings = given;
  }

  @Override
  public Class<? extends Task> taskClass() {
    return Counter.class;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int most) {
    return List.of(settings);
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef().define("topic", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "Where the numbers go.");
  }

  @Override
  public String version() {
    return VERSION;
  }

  @Override
  public void stop() {
    // It holds nothing.
  }

  /** The connector's one task. */
  public static final class Counter extends SourceTask {
    private static final Map<String, String> SOURCE = Map.of("source", "numbers");
    private static final long PAUSE_MILLIS = 10;

    private String topic;
    private long next;

    @Override
    public void start(Map<String, String> given) {
      topic = given.get("topic");
      Map<String, Object> stored = context.offsetStorageReader().offset(SOURCE);
      next = stored == null ? 0 : (Long) stored.get("next");
    }

    @Override
    public List<SourceRecord> poll() throws InterruptedException {
      Thread.sleep(PAUSE_MILLIS);
      String value = Long.toString(next++);
      return List.of(new SourceRecord(SOURCE, Map.of("next", next), topic, Schema.STRING_SCHEMA, value));
    }

    @Override
    public String version() {
      return VERSION;
    }

    @Override
    public void stop() {
      // It holds nothing.
    }
  }
}

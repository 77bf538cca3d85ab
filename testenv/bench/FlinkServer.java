import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.math.BigInteger;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.util.Utf8;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.JsonParserRowDataDeserializationSchema;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.AccessExecutionGraph;
import org.apache.flink.runtime.executiongraph.AccessExecutionVertex;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.types.RowKind;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.FlinkSchemaUtil;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.FlinkSink;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.types.Types;

/**
 * Serves one Flink cluster on a loopback port. /start takes a Job as JSON and answers once it runs;
 * /await answers once it has committed all that the topic held. /follow is /start for a FlinkDatabase.
 *
 * <p>The job is what an expert would write for `orders`. Flink's debezium-json format refuses updates
 * without a `before`, so it uses the json format, whose parser skips the schema and the source block.
 * For Avro it reads with a schema that has only the two images.
 */
public class FlinkServer {
  /** Upserts the events that were produced since a time, in milliseconds. They are JSON unless avroSchema is given. */
  public record Job(
      String brokers, String topic, long since, String warehouse, String table, long interval, int parallelism, String avroSchema) {}

  private static final int TOTAL = 6;
  private static final int CREATED_AT = 9;
  private static final int UPDATED_AT = 10;

  static final Schema ORDERS =
      new Schema(
          List.of(
              Types.NestedField.required(1, "id", Types.LongType.get()),
              Types.NestedField.optional(2, "order_ref", Types.StringType.get()),
              Types.NestedField.optional(3, "customer_id", Types.StringType.get()),
              Types.NestedField.optional(4, "tracking_code", Types.StringType.get()),
              Types.NestedField.optional(5, "status", Types.StringType.get()),
              Types.NestedField.optional(6, "quantity", Types.IntegerType.get()),
              Types.NestedField.optional(7, "total", Types.DecimalType.of(12, 2)),
              Types.NestedField.optional(8, "gift", Types.BooleanType.get()),
              Types.NestedField.optional(9, "note", Types.StringType.get()),
              Types.NestedField.optional(10, "created_at", Types.TimestampType.withZone()),
              Types.NestedField.optional(11, "updated_at", Types.TimestampType.withoutZone()),
              Types.NestedField.optional(12, "version", Types.IntegerType.get())),
          Set.of(1));

  static final String ORDER =
      """
      ROW<id BIGINT, order_ref STRING, customer_id STRING, tracking_code STRING, status STRING, quantity INT,
        total BYTES, gift BOOLEAN, note STRING, created_at TIMESTAMP_LTZ(6), updated_at BIGINT, version INT>""";

  private static final String EVENT = "ROW<payload ROW<before ROW<id BIGINT>, after " + ORDER + ">>";

  private final MiniCluster cluster;
  private JobID running;

  private FlinkServer() throws Exception {
    Configuration settings =
        Configuration.fromMap(
            Map.of(
                "rest.address", "127.0.0.1",
                "rest.bind-address", "127.0.0.1",
                "rest.bind-port", "0",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1",
                "taskmanager.host", "127.0.0.1"));
    cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setCommonBindAddress("127.0.0.1")
                .setNumSlotsPerTaskManager(Math.max(Runtime.getRuntime().availableProcessors(), FlinkDatabase.COMMITTERS))
                .build());
    cluster.start();
  }

  public static void main(String[] args) throws Exception {
    FlinkServer flink = new FlinkServer();
    HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0])), 0);
    server.createContext("/", flink::serve);
    server.start();
  }

  private void serve(HttpExchange exchange) throws IOException {
    try {
      switch (exchange.getRequestURI().getPath()) {
        case "/start" -> start(new ObjectMapper().readValue(exchange.getRequestBody(), Job.class));
        case "/follow" -> submit(new ObjectMapper().readValue(exchange.getRequestBody(), FlinkDatabase.class).environment());
        case "/await" -> cluster.requestJobResult(running).get().toJobExecutionResult(getClass().getClassLoader());
        default -> {}
      }
      exchange.sendResponseHeaders(200, -1);
    } catch (Throwable failure) {
      failure.printStackTrace();
      exchange.sendResponseHeaders(500, 0);
      exchange.getResponseBody().write(failure.toString().getBytes(StandardCharsets.UTF_8));
    } finally {
      exchange.close();
    }
  }

  private void start(Job job) throws Exception {
    RowType event = (RowType) LogicalTypeParser.parse(EVENT, getClass().getClassLoader());
    InternalTypeInfo<RowData> orders = InternalTypeInfo.of(FlinkSchemaUtil.convert(ORDERS));
    boolean isJson = job.avroSchema() == null;
    KafkaSource<RowData> source =
        KafkaSource.<RowData>builder()
            .setBootstrapServers(job.brokers())
            .setTopics(job.topic())
            .setStartingOffsets(OffsetsInitializer.timestamp(job.since()))
            .setBounded(OffsetsInitializer.latest())
            .setProperty("max.poll.records", "2000")
            .setProperty("receive.buffer.bytes", "-1")
            .setValueOnlyDeserializer(
                isJson
                    ? new JsonParserRowDataDeserializationSchema(event, InternalTypeInfo.of(event), false, false, TimestampFormat.ISO_8601)
                    : new AvroOrders(job.avroSchema(), orders))
            .build();

    StreamExecutionEnvironment environment = new StreamExecutionEnvironment(Configuration.fromMap(Map.of("restart-strategy.type", "none")));
    environment.setParallelism(job.parallelism()).enableCheckpointing(job.interval()).getConfig().enableObjectReuse();
    DataStream<RowData> events = environment.fromSource(source, WatermarkStrategy.noWatermarks(), "events");
    DataStream<RowData> rows = isJson ? events.map(FlinkServer::row, orders) : events;
    FlinkSink.forRowData(rows).tableLoader(table(job)).upsert(true).append();
    submit(environment);
  }

  private void submit(StreamExecutionEnvironment environment) throws Exception {
    running = cluster.submitJob(environment.getStreamGraph().getJobGraph()).get().getJobID();
    while (isStarting(cluster.getExecutionGraph(running).get())) {
      Thread.sleep(50);
    }
  }

  private static boolean isStarting(AccessExecutionGraph graph) {
    for (AccessExecutionVertex task : graph.getAllExecutionVertices()) {
      if (task.getExecutionState() == ExecutionState.RUNNING) {
        return false;
      }
    }
    return !graph.getState().isTerminalState();
  }

  /** Creates the job's table if it is missing. */
  private static TableLoader table(Job job) {
    String uri = "jdbc:sqlite:" + job.warehouse() + "/catalog.db?busy_timeout=30000";
    Map<String, String> properties = Map.of("uri", uri, "warehouse", "file://" + job.warehouse());
    CatalogLoader loader = CatalogLoader.custom("frazil", properties, new org.apache.hadoop.conf.Configuration(), JdbcCatalog.class.getName());
    TableIdentifier name = TableIdentifier.parse(job.table());
    try (JdbcCatalog catalog = (JdbcCatalog) loader.loadCatalog()) {
      if (!catalog.tableExists(name)) {
        catalog.createTable(name, ORDERS, PartitionSpec.unpartitioned(), Map.of("write.parquet.compression-level", "1"));
      }
    }
    return TableLoader.fromCatalog(loader, name);
  }

  private static RowData row(RowData event) {
    RowData payload = event.getRow(0, 2);
    int width = ORDERS.columns().size();
    if (payload.isNullAt(1)) {
      GenericRowData key = new GenericRowData(RowKind.DELETE, width);
      key.setField(0, payload.getRow(0, 1).getLong(0));
      return key;
    }
    GenericRowData row = (GenericRowData) payload.getRow(1, width);
    return withTypes(row);
  }

  /** Gives the total and the time of the update the types of their columns. */
  static RowData withTypes(GenericRowData row) {
    row.setField(TOTAL, DecimalData.fromUnscaledLong(new BigInteger(row.getBinary(TOTAL)).longValueExact(), 12, 2));
    long micros = row.getLong(UPDATED_AT);
    row.setField(UPDATED_AT, TimestampData.fromEpochMillis(Math.floorDiv(micros, 1000), Math.floorMod(micros, 1000) * 1000));
    return row;
  }

  /** Reads Confluent's framing of one known schema, so it asks no registry. */
  private static class AvroOrders extends AbstractDeserializationSchema<RowData> {
    private static final int FRAMING = 5;

    private final String schema;
    private transient GenericDatumReader<GenericRecord> reader;
    private transient BinaryDecoder decoder;
    private transient GenericRecord event;

    AvroOrders(String schema, InternalTypeInfo<RowData> type) {
      super(type);
      this.schema = schema;
    }

    @Override
    public void open(InitializationContext context) {
      var written = new org.apache.avro.Schema.Parser().parse(schema);
      var images = written.getFields().subList(0, 2).stream().map(field -> new org.apache.avro.Schema.Field(field, field.schema())).toList();
      var wanted = org.apache.avro.Schema.createRecord(written.getName(), null, written.getNamespace(), false, images);
      reader = new GenericDatumReader<>(written, wanted, new GenericData().setFastReaderEnabled(true));
    }

    @Override
    public RowData deserialize(byte[] message) throws IOException {
      if (message == null) {
        return null;
      }
      decoder = DecoderFactory.get().binaryDecoder(message, FRAMING, message.length - FRAMING, decoder);
      event = reader.read(event, decoder);
      GenericRowData row = new GenericRowData(ORDERS.columns().size());
      if (!(event.get(1) instanceof GenericRecord after)) {
        row.setRowKind(RowKind.DELETE);
        row.setField(0, ((GenericRecord) event.get(0)).get(0));
        return row;
      }
      for (int i = 0; i < row.getArity(); i++) {
        Object value = after.get(i);
        if (i == CREATED_AT) {
          value = TimestampData.fromInstant(Instant.parse(value.toString()));
        } else if (value instanceof Utf8 text) {
          value = StringData.fromBytes(Arrays.copyOf(text.getBytes(), text.getByteLength()));
        } else if (value instanceof ByteBuffer bytes) {
          value = Arrays.copyOf(bytes.array(), bytes.limit());
        }
        row.setField(i, value);
      }
      return withTypes(row);
    }
  }
}

import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.KafkaSourceBuilder;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.JsonParserRowDataDeserializationSchema;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;
import org.apache.iceberg.DistributionMode;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.aws.glue.GlueCatalog;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.sink.dynamic.DynamicIcebergSink;
import org.apache.iceberg.flink.sink.dynamic.DynamicRecord;
import org.apache.iceberg.types.Types;
import org.apache.kafka.clients.consumer.OffsetResetStrategy;

/**
 * One job that upserts all the tables of a database, with Iceberg's dynamic sink. Their key is order_ref. It stores
 * Debezium's placeholder for an unchanged note, since filling that in would take a copy of every row in its state.
 *
 * @param bounded ends the job at the topics' present ends
 */
public record FlinkDatabase(String brokers, String topics, String group, Map<String, String> catalog, long interval, boolean bounded) {
  /** A committer takes its tables one after another, so with fewer they fall behind on slow storage. */
  static final int COMMITTERS = 8;

  private static final Namespace NAMESPACE = Namespace.of("shop_public");
  private static final int READERS = 2;
  private static final int ORDER_REF = 1;

  private static final Schema KEYED_BY_REF =
      new Schema(
          FlinkServer.ORDERS.columns().stream().map(FlinkDatabase::requiredIfKey).toList(),
          Set.of(FlinkServer.ORDERS.columns().get(ORDER_REF).fieldId()));

  private static final String EVENT =
      "ROW<payload ROW<before ROW<order_ref STRING>, after " + FlinkServer.ORDER + ", source ROW<`table` STRING>>>";

  private static Types.NestedField requiredIfKey(Types.NestedField column) {
    return column.name().equals("order_ref") ? column.asRequired() : column.asOptional();
  }

  StreamExecutionEnvironment environment() throws Exception {
    CatalogLoader loader = CatalogLoader.custom("glue", catalog, new org.apache.hadoop.conf.Configuration(), GlueCatalog.class.getName());
    try (GlueCatalog glue = (GlueCatalog) loader.loadCatalog()) {
      if (!glue.namespaceExists(NAMESPACE)) {
        glue.createNamespace(NAMESPACE);
      }
    }
    RowType event = (RowType) LogicalTypeParser.parse(EVENT, getClass().getClassLoader());
    KafkaSourceBuilder<RowData> source =
        KafkaSource.<RowData>builder()
            .setBootstrapServers(brokers)
            .setTopicPattern(Pattern.compile(topics))
            .setGroupId(group)
            .setStartingOffsets(OffsetsInitializer.committedOffsets(OffsetResetStrategy.EARLIEST))
            .setProperty("max.poll.records", "2000")
            .setProperty("register.consumer.metrics", "false")
            .setValueOnlyDeserializer(
                new JsonParserRowDataDeserializationSchema(event, InternalTypeInfo.of(event), false, false, TimestampFormat.ISO_8601));
    if (bounded) {
      source.setBounded(OffsetsInitializer.latest());
    }

    StreamExecutionEnvironment environment = new StreamExecutionEnvironment(Configuration.fromMap(Map.of("restart-strategy.type", "none")));
    environment.setParallelism(READERS).enableCheckpointing(interval).getConfig().enableObjectReuse();
    DynamicIcebergSink.forInput(environment.fromSource(source.build(), WatermarkStrategy.noWatermarks(), "events"))
        .generator(FlinkDatabase::route)
        .catalogLoader(loader)
        .immediateTableUpdate(true)
        .cacheMaxSize(1000)
        .cacheRefreshMs(interval)
        .set("compression-level", "1")
        .writeParallelism(COMMITTERS)
        .append();
    return environment;
  }

  private static void route(RowData event, Collector<DynamicRecord> out) {
    RowData payload = event.getRow(0, 3);
    int width = KEYED_BY_REF.columns().size();
    RowData row;
    if (payload.isNullAt(1)) {
      GenericRowData key = new GenericRowData(RowKind.DELETE, width);
      key.setField(ORDER_REF, payload.getRow(0, 1).getString(0));
      row = key;
    } else {
      row = FlinkServer.withTypes((GenericRowData) payload.getRow(1, width));
    }
    TableIdentifier table = TableIdentifier.of(NAMESPACE, payload.getRow(2, 1).getString(0).toString());
    DynamicRecord record = new DynamicRecord(table, "main", KEYED_BY_REF, row, PartitionSpec.unpartitioned(), DistributionMode.HASH, 1);
    record.setUpsertMode(true);
    record.setEqualityFields(Set.of("order_ref"));
    out.collect(record);
  }
}

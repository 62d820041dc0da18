import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;

/** An ordinary consumer. What Siding needs is marked "added". */
public class Billing {
    static final String SERVERS = System.getenv().getOrDefault("BOOTSTRAP_SERVERS", "localhost:9092");
    static final String TOPIC = System.getenv().getOrDefault("TOPIC", "orders");
    static final String GROUP = System.getenv().getOrDefault("GROUP", "billing");
    static final String DUE = TOPIC + "." + GROUP + ".due"; // added

    static final Set<JsonNode> refusedOnce = new HashSet<>();

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", SERVERS,
                "group.id", GROUP,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false);
        // added: it must take the source's largest record, which may have been compressed
        Map<String, Object> reporting =
                Map.of("bootstrap.servers", SERVERS, "max.request.size", 32 << 20, "compression.type", "gzip");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
                var producer = new KafkaProducer<>( // added
                        reporting, new ByteArraySerializer(), new ByteArraySerializer())) {
            consumer.subscribe(List.of(TOPIC, DUE), new StartDueAtItsBeginning(consumer)); // added: the due topic
            while (true) {
                var records = consumer.poll(Duration.ofSeconds(1));
                for (var record : records) {
                    try {
                        charge(json.readTree(record.value()));
                    } catch (Exception error) {
                        report(producer, record, error); // added
                    }
                }
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }

    static void charge(JsonNode order) throws IOException {
        if (order.path("amount").asInt() <= 0) {
            throw new IllegalArgumentException("the amount must be above 0");
        }
        if (order.path("flaky").asBoolean() && refusedOnce.add(order.path("id"))) {
            throw new IOException("the payment provider is busy");
        }
        System.out.println("charged order " + order.path("id"));
    }

    /** Added. Without a commit, auto.offset.reset=latest would start past the retries that are already there. */
    record StartDueAtItsBeginning(Consumer<?, ?> consumer) implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            var commits = consumer.committed(new HashSet<>(partitions));
            for (var partition : partitions) {
                if (partition.topic().equals(DUE) && commits.get(partition) == null) {
                    consumer.seekToBeginning(List.of(partition));
                }
            }
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}
    }

    /** Added. Hands a failed record to Siding, and returns only once the broker has it. */
    static void report(Producer<byte[], byte[]> producer, ConsumerRecord<byte[], byte[]> record, Exception error)
            throws Exception {
        var copy = new ProducerRecord<>(TOPIC + "." + GROUP + ".failed", record.key(), record.value());
        boolean fromSource = record.topic().equals(TOPIC);
        for (Header header : record.headers()) {
            // A record from the due topic already has its origin and its count.
            if (!fromSource || !header.key().startsWith("siding-")) {
                copy.headers().add(header);
            }
        }
        if (fromSource) {
            copy.headers()
                    .add("siding-topic", text(TOPIC))
                    .add("siding-partition", text(record.partition()))
                    .add("siding-offset", text(record.offset()))
                    .add("siding-timestamp", text(record.timestamp()));
        }
        boolean permanent = error instanceof IllegalArgumentException || error instanceof JsonProcessingException;
        copy.headers()
                .add("siding-cause", text(permanent ? "rejected" : "error"))
                .add("siding-error", text(String.format("%.500s", error)));
        producer.send(copy).get();
    }

    static byte[] text(Object value) {
        return value.toString().getBytes(UTF_8);
    }
}

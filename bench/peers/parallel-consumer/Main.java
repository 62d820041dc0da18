package bench;

import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelEoSStreamProcessor;
import io.confluent.parallelconsumer.internal.BrokerPollSystem;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer in key order. It keeps its retries in memory. */
public class Main {
    public static void main(String[] args) throws InterruptedException {
        // After a full buffer it can sleep until the next poll or commit, so both come often.
        BrokerPollSystem.setLongPollTimeout(Duration.ofMillis(50));
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", System.getProperty("bootstrap"),
                "group.id", System.getProperty("group"),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 2000);
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(Integer.getInteger("concurrency"))
                .messageBufferSize(50_000) // Waiting retries take room here too.
                .commitInterval(Duration.ofSeconds(1))
                .defaultMessageRetryDelay(Duration.ofMillis(Long.getLong("delay")))
                .build();
        var processor = new ParallelEoSStreamProcessor<>(options) {
            // Virtual threads pay off only when a thousand calls wait at once.
            @Override
            protected ThreadPoolExecutor setupWorkerPool(int size) {
                if (!Boolean.getBoolean("slow")) return super.setupWorkerPool(size);
                return new ThreadPoolExecutor(
                        size, size, 0, TimeUnit.SECONDS, new LinkedBlockingQueue<>(), Thread.ofVirtual().factory());
            }
        };
        processor.subscribe(List.of(System.getProperty("topic")));
        processor.poll(context -> {
            if (!Application.post(context.getSingleConsumerRecord())) {
                throw new PCRetriableException("The application failed");
            }
        });
        Thread.currentThread().join();
    }
}

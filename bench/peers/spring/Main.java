package bench;

import static java.util.concurrent.CompletableFuture.runAsync;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ContainerCustomizer;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer.HeaderNames.HeadersToAdd;
import org.springframework.kafka.retrytopic.RetryTopicConfiguration;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationBuilder;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationSupport;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/** Spring Kafka with one retry topic and one consumer thread a partition. */
@Configuration
@EnableAutoConfiguration
public class Main extends RetryTopicConfigurationSupport {
    private static final int PARTITIONS = Integer.getInteger("partitions");
    private static final String GROUP = System.getProperty("group");

    public static void main(String[] args) {
        var spring = new SpringApplication(Main.class);
        int share = Integer.getInteger("concurrency") / PARTITIONS;
        spring.setDefaultProperties(Map.of(
                "logging.level.root", "error",
                "spring.kafka.bootstrap-servers", System.getProperty("bootstrap"),
                "spring.kafka.listener.concurrency", PARTITIONS,
                "spring.kafka.consumer.group-id", GROUP,
                "spring.kafka.consumer.auto-offset-reset", "earliest",
                // An asynchronous listener has one poll's records in flight.
                "spring.kafka.consumer.max-poll-records", Boolean.getBoolean("slow") ? share : 2000,
                // The threads join one by one, and each rebalance waits for a heartbeat.
                "spring.kafka.consumer.heartbeat-interval", "250ms",
                "spring.kafka.consumer.value-deserializer", "org.apache.kafka.common.serialization.ByteArrayDeserializer",
                "spring.kafka.producer.value-serializer", "org.apache.kafka.common.serialization.ByteArraySerializer",
                // The listener's thread waits for each copy.
                "spring.kafka.producer.properties.linger.ms", 0));
        spring.run(args);
    }

    @Bean
    static TaskScheduler scheduler() {
        return new ThreadPoolTaskScheduler();
    }

    @Bean
    static RetryTopicConfiguration retries(KafkaTemplate<?, ?> template) {
        return RetryTopicConfigurationBuilder.newInstance()
                .fixedBackOff(Long.getLong("delay"))
                .maxAttempts(2)
                .retryTopicSuffix("." + GROUP + ".retry")
                .dltSuffix("." + GROUP + ".dlt")
                .autoCreateTopicsWith(PARTITIONS, (short) 1)
                .autoStartDltHandler(false)
                .create(template);
    }

    @Bean
    static Object listener() {
        return Boolean.getBoolean("slow") ? new Asynchronous() : new Blocking();
    }

    @Bean
    static ContainerCustomizer<Object, Object, ConcurrentMessageListenerContainer<Object, Object>> commits() {
        return container -> container.getContainerProperties().setSyncCommits(false);
    }

    @Override
    protected void configureCustomizers(CustomizersConfigurer customizers) {
        customizers.customizeErrorHandler(handler -> {
            handler.setSeekAfterError(false); // A seek throws the fetched records away.
            handler.setLogLevel(KafkaException.Level.TRACE);
        });
        customizers.customizeDeadLetterPublishingRecoverer(
                recoverer -> recoverer.excludeHeader(HeadersToAdd.EX_STACKTRACE));
    }

    static void deliver(ConsumerRecord<String, byte[]> record) {
        if (!Application.post(record)) throw new Failed();
    }

    static class Failed extends RuntimeException {
        Failed() {
            super("The application failed", null, false, false);
        }
    }

    public static class Blocking {
        @KafkaListener(topics = "${topic}")
        public void handle(ConsumerRecord<String, byte[]> record) {
            deliver(record);
        }
    }

    /** Gets past one call a partition for a slow application. Spring then keeps no order, so this does. */
    public static class Asynchronous {
        private final Executor threads = Executors.newVirtualThreadPerTaskExecutor();
        private final Map<String, CompletableFuture<Void>> lastOfKey = new ConcurrentHashMap<>();

        @KafkaListener(topics = "${topic}")
        public CompletableFuture<Void> handle(ConsumerRecord<String, byte[]> record) {
            Runnable delivery = () -> deliver(record);
            var call = lastOfKey.compute(record.key(), (key, last) -> last == null
                    ? runAsync(delivery, threads)
                    : last.exceptionally(error -> null).thenRunAsync(delivery, threads));
            call.whenComplete((result, error) -> lastOfKey.remove(record.key(), call));
            return call;
        }
    }
}

import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafkaRetryTopic;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/** Fails every record of two topics, so that Spring Kafka writes dead letters in both of its ways. */
@Configuration(proxyBeanMethods = false)
@EnableKafkaRetryTopic
public class Failing {
    private static final Map<String, Object> CLIENT =
            Map.of("bootstrap.servers", System.getProperty("bootstrap"), "auto.offset.reset", "earliest");

    public static void main(String[] args) {
        new AnnotationConfigApplicationContext(Failing.class);
    }

    @KafkaListener(topics = "${plain}", groupId = "${plain}-group")
    public void plain(ConsumerRecord<String, String> record) {
        throw new IllegalStateException("no stock for " + record.key());
    }

    @RetryableTopic(attempts = "2", autoCreateTopics = "false", kafkaTemplate = "template")
    @KafkaListener(topics = "${retried}", groupId = "${retried}-group")
    public void retried(ConsumerRecord<String, String> record) {
        plain(record);
    }

    @Bean
    static TaskScheduler scheduler() {
        return new ThreadPoolTaskScheduler();
    }

    @Bean
    static KafkaTemplate<String, String> template() {
        return new KafkaTemplate<>(
                new DefaultKafkaProducerFactory<>(CLIENT, new StringSerializer(), new StringSerializer()));
    }

    @Bean
    static ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
            KafkaTemplate<String, String> template) {
        var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
        factory.setConsumerFactory(
                new DefaultKafkaConsumerFactory<>(CLIENT, new StringDeserializer(), new StringDeserializer()));
        factory.setCommonErrorHandler(
                new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0)));
        return factory;
    }
}

package bench;

import java.io.IOException;
import java.net.Socket;
import java.util.concurrent.ConcurrentLinkedDeque;
import org.apache.hc.core5.http.HttpException;
import org.apache.hc.core5.http.config.Http1Config;
import org.apache.hc.core5.http.impl.io.DefaultBHttpClientConnection;
import org.apache.hc.core5.http.io.entity.ByteArrayEntity;
import org.apache.hc.core5.http.message.BasicClassicHttpRequest;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Posts a record on a bare keep-alive connection, so that no peer pays for a full HTTP client. */
final class Application {
    private static final int PORT = Integer.getInteger("port");
    private static final int TIMEOUT_MS = 30_000;
    private static final ConcurrentLinkedDeque<DefaultBHttpClientConnection> IDLE = new ConcurrentLinkedDeque<>();

    /** Returns whether the application handled the record. */
    static boolean post(ConsumerRecord<String, byte[]> record) {
        var request = new BasicClassicHttpRequest("POST", null, null, "/");
        request.addHeader("Host", "127.0.0.1");
        request.addHeader("Content-Length", record.value().length);
        request.addHeader("Record-Topic", record.topic());
        request.addHeader("Record-Partition", record.partition());
        request.addHeader("Record-Offset", record.offset());
        request.addHeader("Record-Timestamp", record.timestamp());
        request.addHeader("Record-Key", record.key());
        request.setEntity(new ByteArrayEntity(record.value(), null));
        try {
            var connection = IDLE.poll();
            if (connection == null) connection = connect();
            connection.sendRequestHeader(request);
            connection.sendRequestEntity(request);
            connection.flush();
            int status = connection.receiveResponseHeader().getCode(); // No answer has a body.
            IDLE.push(connection);
            return status == 204;
        } catch (IOException | HttpException e) {
            throw new IllegalStateException(e);
        }
    }

    private static DefaultBHttpClientConnection connect() throws IOException {
        var socket = new Socket("127.0.0.1", PORT);
        socket.setTcpNoDelay(true);
        socket.setSoTimeout(TIMEOUT_MS);
        var connection = new DefaultBHttpClientConnection(Http1Config.DEFAULT);
        connection.bind(socket);
        return connection;
    }
}

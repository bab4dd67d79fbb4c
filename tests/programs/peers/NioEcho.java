import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;

/**
 * NioEcho.java ADDRESS PORT [BYTES]: echoes one connection through a Selector, then exits. After so
 * many bytes it runs a command.
 */
public class NioEcho {
    public static void main(String[] arguments) throws IOException, InterruptedException {
        var spawnAt = arguments.length > 2 ? Long.parseLong(arguments[2]) : Long.MAX_VALUE;
        var address = new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1]));
        try (var listener = ServerSocketChannel.open().bind(address);
             var selector = Selector.open();
             var channel = listener.accept()) {
            channel.configureBlocking(false);
            echo(channel, channel.register(selector, SelectionKey.OP_READ), spawnAt);
        }
    }

    private static void echo(SocketChannel channel, SelectionKey key, long untilSpawn)
            throws IOException, InterruptedException {
        var buffer = ByteBuffer.allocateDirect(1 << 18);
        var ended = false;
        while (!ended || buffer.position() > 0) {
            key.interestOps((!ended && buffer.hasRemaining() ? SelectionKey.OP_READ : 0)
                            | (buffer.position() > 0 ? SelectionKey.OP_WRITE : 0));
            key.selector().select();
            key.selector().selectedKeys().clear();
            ended = ended || channel.read(buffer) < 0;
            untilSpawn -= channel.write(buffer.flip());
            buffer.compact();
            if (untilSpawn <= 0) {
                untilSpawn = Long.MAX_VALUE;
                if (new ProcessBuilder("true").start().waitFor() != 0) {
                    throw new IOException("the command failed");
                }
            }
        }
    }
}

import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Arrays;
import java.util.Random;

/** SocketCopy send|receive ADDRESS PORT COUNT: large requests through java.net.Socket. */
public class SocketCopy {
    /** Small exchanges, so that the connection has left TCP before the bulk begins. */
    private static final int WARM_UP = 300;

    public static void main(String[] words) throws Exception {
        boolean sends = words[0].equals("send");
        InetAddress address = InetAddress.getByName(words[1]);
        int port = Integer.parseInt(words[2]);
        byte[] block = new byte[2_000_000];
        byte[] buffer = new byte[block.length];

        new Random(1).nextBytes(block);
        try (Socket socket = sends ? new Socket(address, port)
                                   : new ServerSocket(port, 1, address).accept()) {
            for (int i = -WARM_UP; i < Integer.parseInt(words[3]); i++) {
                int length = i < 0 ? 1 : block.length;

                if (sends) {
                    socket.getOutputStream().write(block, 0, length);
                    check(socket.getInputStream().read() == '!');
                    Thread.sleep(5);
                } else {
                    check(socket.getInputStream().readNBytes(buffer, 0, length) == length);
                    check(Arrays.equals(buffer, 0, length, block, 0, length));
                    Arrays.fill(buffer, 0, length, (byte) 0);
                    socket.getOutputStream().write('!');
                }
            }
        }
    }

    private static void check(boolean holds) {
        if (!holds)
            throw new AssertionError("wrong bytes");
    }
}

// Blocks in inner() below outer(), on a monitor that the main thread holds.
public class Stuck {
    static int sink;

    static synchronized void inner() {
        sink++;
    }

    static void outer() {
        inner();
    }

    public static synchronized void main(String[] arguments) throws InterruptedException {
        // One of a monitor's waiters wakes every second to check it. The other never does.
        new Thread(Stuck::outer).start();
        Thread thread = new Thread(Stuck::outer);
        thread.start();
        thread.join();
    }
}

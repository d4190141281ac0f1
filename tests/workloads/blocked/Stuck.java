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
        Thread thread = new Thread(Stuck::outer);
        thread.start();
        thread.join();
    }
}

// Says that it runs, and spins in inner() below outer().
public class Plain {
    static volatile int sink;

    static int inner(int n) {
        for (int i = 0; i < 10000; i++)
            n = (n * 31 + i) % 65521;
        return n;
    }

    static void outer() {
        while (true)
            sink = inner(sink);
    }

    public static void main(String[] arguments) {
        System.out.println("running");
        outer();
    }
}

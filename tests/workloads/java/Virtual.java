package org.example;

/** Spins in a virtual thread. It is found by reflection, since this is compiled for Java 8. */
public class Virtual {
    static volatile long sink;

    static void spin() {
        for (int i = 0; i < 100000; i++)
            sink += i;
    }

    static void work(boolean yields) {
        while (true) {
            spin();
            if (yields)
                Thread.yield();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Runnable task = () -> work(arguments.length > 0);
        Thread thread = (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        System.out.println("warm");
        thread.join();
    }
}

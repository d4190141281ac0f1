package org.example;

import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntUnaryOperator;

/**
 * Makes classes that differ only in their number, so that each takes the very place of an earlier one, or its code
 * does. The calls of zero() and one() below such a class spell its number, from the lowest bit up.
 */
public class Churn extends ClassLoader {
    static final int BITS = 12;
    static final List<Object> kept = new ArrayList<>();
    static volatile int sink;

    static void spell(IntUnaryOperator work, int number, int bit, int rounds) {
        if (bit == BITS)
            for (int i = 0; i < rounds; i++)
                sink = work.applyAsInt(i);
        else if ((number >> bit & 1) == 0)
            zero(work, number, bit, rounds);
        else
            one(work, number, bit, rounds);
    }

    static void zero(IntUnaryOperator work, int number, int bit, int rounds) {
        spell(work, number, bit + 1, rounds);
    }

    static void one(IntUnaryOperator work, int number, int bit, int rounds) {
        spell(work, number, bit + 1, rounds);
    }

    static IntUnaryOperator make(String template, int number) throws Exception {
        byte[] bytes = template.replace("Made0000", "Made" + Integer.toString(10000 + number).substring(1))
                               .getBytes(StandardCharsets.ISO_8859_1);
        return (IntUnaryOperator) new Churn().defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
    }

    /** The arguments are Made0000.class, "unload" or "keep", and the number of calls of each class. */
    public static void main(String[] arguments) throws Exception {
        String template = new String(Files.readAllBytes(Paths.get(arguments[0])), StandardCharsets.ISO_8859_1);
        IntUnaryOperator lasting = make(template, 0);
        int rounds = Integer.parseInt(arguments[2]);

        System.out.println("warm");
        for (int number = 1; number < 1 << BITS; number++) {
            IntUnaryOperator work = make(template, number);
            spell(work, number, 0, rounds);
            spell(lasting, 0, 0, rounds / 4);
            if (arguments[1].equals("keep"))
                kept.add(work);
            work = null;
            System.gc();
        }
    }
}

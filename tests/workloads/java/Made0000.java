package org.example;

import java.util.function.IntUnaryOperator;

/** Churn's template. */
public class Made0000 implements IntUnaryOperator {
    static int mix(int x) {
        for (int i = 0; i < 200; i++)
            x = x * 31 + (x >>> 7);
        return x;
    }

    @Override
    public int applyAsInt(int x) {
        return mix(x) + 1;
    }
}

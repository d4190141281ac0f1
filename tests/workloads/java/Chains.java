package org.example;

import java.io.FileInputStream;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.HashSet;
import java.util.Set;

/** Comes to spin() in many ways, and writes each stack that the VM says it had there into a file. */
public class Chains {
    static final Set<String> traces = new HashSet<>();
    static final byte[] buffer = new byte[4096];
    static java.io.PrintStream output;
    static FileInputStream zeroes;
    static Method reflected;
    static MethodHandle handle;
    static volatile int rounds = 1;
    static volatile long sink;

    static synchronized void note() {
        if (rounds == 1)
            return;
        StringBuilder text = new StringBuilder();
        for (StackTraceElement frame : new Throwable().getStackTrace())
            text.append(frame.getClassName() + " " + frame.getMethodName() + " " + frame.getLineNumber() + ";");
        if (traces.add(text.toString()))
            output.println(text);
    }

    public static void spin() { note(); for (int i = 0; i < rounds; i++) sink += i; }

    static void inlinedInner() {
        sink++;
        spin();
    }

    static void inlinedOuter() {
        inlinedInner();
        sink++;
    }

    static void compiled() {
        inlinedOuter();
    }

    static void interpreted() {
        compiled();
    }

    static void interpretedLoop() {
        for (int i = 0; i < rounds / 8; i++) sink += i;
        for (int i = 0; i < rounds / 8; i++) sink -= i;
    }

    static void größe𝒳() {
        spin();
    }

    static void lambda() {
        Runnable task = () -> größe𝒳();
        task.run();
    }

    static void reflection() throws Exception {
        reflected.invoke(null);
    }

    static void methodHandle() throws Throwable {
        handle.invokeExact();
    }

    /** Calls upcall() with one less, or else burns in C. */
    static native void down(int depth, int rounds);

    static void upcall(int depth) {
        if (depth == 1)
            spin();
        down(depth, rounds);
    }

    static void kernel() throws Exception {
        for (int i = 0; i < rounds / 200; i++)
            zeroes.read(buffer);
    }

    static void inTheVm() {
        for (int i = 0; i < rounds / 200; i++)
            sink += new int[2][2][2][2].length;
    }

    static void nap() throws Exception {
        Thread.sleep(2);
    }

    public static class Loaded {
        static {
            spin();
        }
    }

    static void loading() throws Exception {
        URL[] path = { Chains.class.getProtectionDomain().getCodeSource().getLocation() };
        try (URLClassLoader loader = new URLClassLoader(path, null) {
            @Override
            public Class<?> loadClass(String name) throws ClassNotFoundException {
                return name.equals(Chains.class.getName()) ? Chains.class : super.loadClass(name);
            }
        }) {
            Class.forName("org.example.Chains$Loaded", true, loader);
        }
    }

    static void round() throws Throwable {
        interpreted();
        interpretedLoop();
        lambda();
        reflection();
        methodHandle();
        down(3, rounds);
        kernel();
        inTheVm();
    }

    public static void main(String[] arguments) throws Throwable {
        System.load(arguments[0]);
        output = new java.io.PrintStream(new java.io.FileOutputStream(arguments[1]), true, "UTF-8");
        zeroes = new FileInputStream("/dev/zero");
        reflected = Chains.class.getMethod("spin");
        handle = MethodHandles.lookup().findStatic(Chains.class, "spin", MethodType.methodType(void.class));
        for (int i = 0; i < 20000; i++)
            round();
        rounds = 200000;
        System.out.println("warm");
        while (true) {
            round();
            loading();
            nap();
        }
    }
}

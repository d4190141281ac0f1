package org.example;

import java.security.MessageDigest;
import java.util.zip.CRC32;
import javax.crypto.Cipher;
import javax.crypto.spec.SecretKeySpec;

/**
 * Spends its time between methods: in prologues, adapters, stubs, exceptions and deoptimization. Each method has one
 * line, so a frame is wrong unless the line of its caller names it.
 */
public class Calls {
    interface Shape { int area(int x); }
    abstract static class Base implements Shape { abstract int edge(int x); }
    static class A extends Base { public int area(int x) { return tiny(x); } int edge(int x) { return x + 1; } }
    static class B extends Base { public int area(int x) { return x * 3; } int edge(int x) { return tiny(x); } }
    static class C extends Base { public int area(int x) { return x ^ 5; } int edge(int x) { return x - 1; } }

    static final Base[] shapes = { new A(), new B(), new C(), new A() };
    static final byte[] from = new byte[4096], to = new byte[4096];
    static final Object[] objects = new Object[512];
    static final RuntimeException failure = new RuntimeException();
    static MessageDigest digest;
    static Cipher cipher;
    static volatile Object kept;
    static volatile int sink;

    static int tiny(int x) { return x + 7; }
    static int tinyMany(int a, int b, int c, int d, int e, int f, int g, int h, int i) { return tiny(a + i); }
    static int interpretedLeaf(int x) { int a = x, b = a, c = b; return c; }
    static int interpretedMiddle(int x) { return tinyMany(x, 1, 2, 3, 4, 5, 6, 7, 8) + interpretedLeaf(x); }
    static int tinyBetween(int x) { return interpretedLeaf(x) + interpretedMiddle(x); }
    static void interpretedCaller() { for (int i = 0; i < 300; i++) sink = tinyBetween(i); }
    static void dispatch() { for (int i = 0; i < 3000; i++) sink = ((Shape) shapes[i & 3]).area(i) + shapes[i & 3].edge(i); }
    static void copy() { for (int i = 0; i < 100; i++) { System.arraycopy(from, i, to, 0, 3000); System.arraycopy(objects, i, objects, 0, 400); } }
    static void checksum() { for (int i = 0; i < 20; i++) new CRC32().update(from, 0, 4096); }
    static void crypto() throws Exception { digest.update(from, 0, 4096); cipher.update(from, 0, 1024, to); }
    static void allocate() { for (int i = 0; i < 20; i++) kept = new byte[5000 + i]; }
    static void tinyThrower(int x) { if (x >= 0) throw failure; }
    static void catcher() { for (int i = 0; i < 30; i++) try { tinyThrower(i); } catch (RuntimeException e) { sink++; } }
    static void natives() { for (int i = 0; i < 100; i++) sink = Runtime.getRuntime().hashCode() + (int) System.nanoTime() + (int) Runtime.getRuntime().maxMemory(); }
    static void round() throws Exception { interpretedCaller(); dispatch(); copy(); checksum(); crypto(); allocate(); catcher(); natives(); }

    /* While Only has no subclass, step() is inlined. Loading one deoptimizes the frame that is waiting for work(). */
    static class Only { int step() { return 1; } }
    static class Other extends Only { int step() { return 2; } }
    static void tinyWork(boolean isLast) throws Exception { if (isLast) { kept = Class.forName("org.example.Calls$Other"); System.out.println("warm"); while (true) round(); } }
    static void inlinedStep(Only only, boolean isLast) throws Exception { tinyWork(isLast); sink = only.step(); }
    static void deoptimized(Only only, boolean isLast) throws Exception { inlinedStep(only, isLast); }
    static void interpretedStart() throws Exception { for (int i = 0; i < 1000; i++) round(); for (int i = 0; ; i++) deoptimized(new Only(), i == 30000); }

    public static void main(String[] arguments) throws Exception {
        digest = MessageDigest.getInstance("SHA-256");
        cipher = Cipher.getInstance("AES/ECB/NoPadding");
        cipher.init(Cipher.ENCRYPT_MODE, new SecretKeySpec(new byte[16], "AES"));
        interpretedStart();
    }
}

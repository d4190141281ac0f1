import java.io.IOException;
import java.lang.management.*;
import java.math.BigDecimal;
import java.net.InetSocketAddress;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.*;
import javax.servlet.*;
import javax.servlet.http.*;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.handler.StatisticsHandler;
import org.eclipse.jetty.servlet.*;
import org.eclipse.jetty.servlets.CrossOriginFilter;
import org.eclipse.jetty.util.StringUtil;
import org.eclipse.jetty.util.ajax.JSON;

/** A shop for Jetty: filters, and servlets for pages, orders as JSON, and a search.
 * Usage: [SCALE=N] java Shop PORT */
public class Shop {
    static final int SCALE = Integer.parseInt(System.getenv().getOrDefault("SCALE", "1"));
    static final int PAGE_SIZE = 100 * SCALE;
    static final String[] MATERIALS = {"steel", "oak", "copper", "rubber", "glass"};
    static final String[] THINGS = {"hammer", "rake", "kettle", "ladder", "bucket", "lantern", "saw"};
    static final List<Product> PRODUCTS =
            IntStream.range(0, 1000 * SCALE).mapToObj(Product::new).collect(Collectors.toList());
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final Map<String, Long> CPU_NS = new ConcurrentHashMap<>();

    static class Product {
        final String name, category;
        final int number, cents;

        Product(int n) {
            number = n;
            name = MATERIALS[n % 5] + " " + THINGS[n % 7] + " <" + n + ">";
            category = n % 2 == 0 ? "tools" : "garden";
            cents = 199 + n * 7919 % 9000;
        }

        String row() {
            return String.format("<tr><td>%d</td><td>%s</td><td>%s</td></tr>%n", number,
                                 StringUtil.sanitizeXmlString(name), BigDecimal.valueOf(cents, 2));
        }

        Map<String, Object> fields() {
            Map<String, Object> fields = new TreeMap<>();
            fields.put("number", number);
            fields.put("name", name);
            fields.put("tags", Arrays.asList(category, MATERIALS[number % 3]));
            return fields;
        }
    }

    static <T> T timed(String method, Supplier<T> work) {
        long start = THREADS.getCurrentThreadCpuTime();
        T result = work.get();
        CPU_NS.merge(method, THREADS.getCurrentThreadCpuTime() - start, Long::sum);
        return result;
    }

    static String render(Stream<Product> products) {
        return timed("Shop.render", () -> products.map(Product::row).collect(Collectors.joining("", "<table>", "</table>")));
    }

    static String encode(Object value) {
        return timed("Shop.encode", () -> JSON.toString(value));
    }

    static Object decode(String text) {
        return timed("Shop.decode", () -> JSON.parse(text));
    }

    static void show(HttpServletResponse response, Stream<Product> products) throws IOException {
        response.setContentType("text/html;charset=utf-8");
        response.getWriter().write(render(products));
    }

    /** Tells the CPU time of the timed methods since it was last asked. */
    public static class Clock extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            response.getWriter().write(JSON.toString(CPU_NS));
            CPU_NS.clear();
        }
    }

    public static class Products extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            String category = request.getPathInfo().substring(1);
            show(response, PRODUCTS.stream().filter(product -> product.category.equals(category))
                    .sorted(Comparator.comparingInt(product -> product.cents))
                    .skip(PAGE_SIZE * Long.parseLong(request.getParameter("page"))).limit(PAGE_SIZE));
        }
    }

    public static class Search extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            Pattern words = Pattern.compile("(?i)\\b" + request.getParameter("q").replace(" ", "\\W+"));
            show(response, PRODUCTS.stream().filter(product -> words.matcher(product.name).find()));
        }
    }

    public static class Orders extends HttpServlet {
        @Override
        protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
            int first = Integer.parseInt(request.getPathInfo().substring(1));
            String stored = encode(PRODUCTS.subList(first, 200 * SCALE).stream().map(Product::fields).toArray());
            response.setContentType("application/json");
            response.getWriter().write(encode(new Object[] {request.getAttribute("customer"), decode(stored)}));
        }
    }

    public static class Identify extends HttpFilter {
        @Override
        protected void doFilter(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
                throws IOException, ServletException {
            for (Cookie cookie : Optional.ofNullable(request.getCookies()).orElse(new Cookie[0]))
                request.setAttribute(cookie.getName(), cookie.getValue());
            response.setHeader("Cache-Control", "private");
            chain.doFilter(request, response);
        }
    }

    public static void main(String[] arguments) throws Exception {
        ServletContextHandler context = new ServletContextHandler(ServletContextHandler.SESSIONS);
        context.addFilter(CrossOriginFilter.class, "/*", EnumSet.of(DispatcherType.REQUEST));
        context.addFilter(Identify.class, "/*", EnumSet.of(DispatcherType.REQUEST));
        context.addServlet(Products.class, "/products/*");
        context.addServlet(Clock.class, "/clock");
        context.addServlet(Search.class, "/search");
        context.addServlet(Orders.class, "/api/orders/*");

        StatisticsHandler statistics = new StatisticsHandler();
        statistics.setHandler(context);
        Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        server.setHandler(statistics);
        server.start();
    }
}

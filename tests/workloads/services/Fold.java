import java.nio.file.Paths;
import java.util.*;
import jdk.jfr.consumer.*;

/** Prints JFR's samples as folded stacks. The JSON of jfr print takes a kilobyte for each frame. */
public class Fold {
    public static void main(String[] arguments) throws Exception {
        Map<String, Integer> counts = new HashMap<>();
        Map<RecordedStackTrace, String> folded = new IdentityHashMap<>();

        for (RecordedEvent event : RecordingFile.readAllEvents(Paths.get(arguments[0])))
            if (event.getEventType().getName().equals("jdk.ExecutionSample") && event.getStackTrace() != null)
                counts.merge(folded.computeIfAbsent(event.getStackTrace(), Fold::fold), 1, Integer::sum);
        counts.forEach((stack, count) -> System.out.println(stack + " " + count));
    }

    static String fold(RecordedStackTrace stack) {
        Deque<String> names = new ArrayDeque<>();

        for (RecordedFrame frame : stack.getFrames())
            names.addFirst(frame.getMethod().getType().getName() + "." + frame.getMethod().getName());
        return String.join(";", names);
    }
}

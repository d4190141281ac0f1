"""How whole the services' stacks are, and how their profiles compare with py-spy's, JFR's and node --cpu-prof's."""

import json
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, TypeVar

from .cli import now
from .machine import FAVOURED, Argument, Cgroup, run
from .recorders import Daemon
from .runtimes import LANGUAGES, PY_SPY, Stack, matching, stacks_of
from .servers import http
from .services import GUNICORN, JETTY, NODE_SERVER, SERVICES, serving

WHOLE, NATIVE = "whole", "whole, and outside the language"
COMPARED_HZ = 997
ROUND_S = 4
# A longer gap between two of V8's samples is a wait for a CPU.
GAP_MAX_US = 5000
N_HOTTEST = 20
LONG_REQUESTS = (*FAVOURED, "env", "SCALE=30")
ALL_FRAMES = ("--runtime-frames", "--no-inline")
# Native functions through which each runtime calls its language.
GATES = re.compile(r"Py_RunMain|JavaCalls::call_helper|Builtins_JS\w*Entry\w*")
# Outermost frames. Node.js calls many functions from its event loop, so any will do there.
ENTRIES = {"[python]": r".*:<module>", "[java]": r"java\.lang\.Thread\.run|.*(Thread|Handler)\.run",
           "[javascript]": r".*"}
SOCKET_CALLERS = re.compile(r"(write|close) in gunicorn/util\.py|chunk in http/unreader\.py|"
                            r"accept in .*/socket\.py|wait in workers/sync\.py")
JETTY_HANDLER = "org.eclipse.jetty.server.HttpChannel.handle"

Key = TypeVar("Key")
Profile = Counter[tuple[str, ...]]  # outermost first


def classify(stack: Stack) -> str:
    """WHOLE, NATIVE, or what is wrong with it."""
    if stack.is_truncated:
        return f"ends at {stack.names[1:2]}"
    # The second frame of a thread is libc's, whether or not that has names.
    if len(stack.frames) < 3 or not Path(stack.binaries[1]).name.startswith("libc.so"):
        return f"starts at {stack.names[:1]}"
    for caller, name, binary in zip(stack.names, stack.names[1:], stack.binaries[1:]):
        if re.fullmatch(r"\[.*\]", name) and not re.match(r"/[^/]|\[kernel|\[vdso", binary):
            return f"has {name} after {caller}"
    for name, binary in zip(stack.names, stack.binaries):
        if binary in LANGUAGES:
            return WHOLE if re.fullmatch(ENTRIES[binary], name) else f"enters the language at {name}"
    return f"has no frame of the language, in {stack.names[-1]}" if any(map(GATES.match, stack.names)) else NATIVE


@dataclass
class Wholeness:
    classes: Counter[str]

    @property
    def percent_of_all(self) -> float:
        return 100 * self.classes[WHOLE] / self.classes.total()

    @property
    def n_samples(self) -> int:
        """Without those that have no frame of the language to find: compilers, collectors, and the event loop."""
        return self.classes.total() - self.classes[NATIVE]

    @property
    def percent(self) -> float:
        return 100 * self.classes[WHOLE] / self.n_samples

    def __str__(self) -> str:
        return "".join(f"  {count:5}  {what}\n" for what, count in self.classes.most_common(15))


def judge_wholeness(name: str, folder: Path, is_enough: Callable[[Wholeness], bool]) -> Wholeness:
    """At the defaults, from when the service is warm."""
    service, wholeness = SERVICES[name], Wholeness(Counter())
    with closing(Cgroup()) as cgroup, closing(Daemon(folder / "whole", "-G", cgroup.path)) as daemon:
        with serving(service, cgroup) as shop:
            shop.load()
            shop.work(service.warm_up_s)
            since = now()
            while not wholeness.n_samples or not is_enough(wholeness):
                shop.work(ROUND_S)
                until = now()
                stacks = stacks_of("--store", daemon.store, *ALL_FRAMES, "-S", since, "-U", until)
                for stack, count in stacks.items():
                    wholeness.classes[classify(stack)] += count
                assert wholeness.classes[WHOLE], f"{wholeness}{daemon.log()}"
                since = until
    return wholeness


class Round(NamedTuple):
    since: str
    until: str
    profile: Profile
    mode: str = ""  # of a judge that has several


Rounds = Generator[Round, None, None]


def parse_folded(text: str, rename: Callable[[str], str]) -> Profile:
    profile: Profile = Counter()
    for stack, count in re.findall(r"^(.+) (\d+)$", text, re.M):
        profile[tuple(filter(None, map(rename, stack.split(";"))))] += int(count)
    return profile


def regroup(counts: Counter[Key], names: Callable[[Key], Iterable[str]]) -> Profile:
    """Leaves out what gets no names."""
    profile: Profile = Counter()
    for key, count in counts.items():
        profile[tuple(names(key))] += count
    del profile[()]
    return profile


def scaled(profile: Profile, total: int) -> Profile:
    """What one stack loses in rounding goes to the next."""
    result: Profile = Counter()
    old_total, carry = profile.total(), 0
    for stack, count in (+profile).items():
        result[stack], carry = divmod(carry + count * total, old_total)
    return +result


def short_name(function: str, file: str) -> str:
    """The judges do not know a function's class or module."""
    return f"{re.split('[.:]', function)[-1]} in {'/'.join(Path(file).parts[-2:])}"


def unless_waiting(names: Sequence[str]) -> Sequence[str]:
    """py-spy counts a thread that waits for a CPU as running, and a worker often loses its CPU in a socket's call.
    Neither side counts the functions that make those calls. Nor do stacks outside a worker's loop count: py-spy
    reads a thread that goes on, and gets some without their roots."""
    return () if "run_for_one in workers/sync.py" not in names or SOCKET_CALLERS.fullmatch(names[-1]) else names


def py_spy_rounds(cgroup: Cgroup, folder: Path) -> Rounds:
    def rename(frame: str) -> str:
        match = re.fullmatch(r"(\S+) \((.*?)(:\d+)?\)", frame)
        return short_name(match[1], match[2]) if match else ""

    with serving(GUNICORN, cgroup, wrapper=FAVOURED) as shop:
        shop.load()
        shop.work(GUNICORN.warm_up_s)
        n_crashes = 0
        # Its two modes differ by 9 points where stacks change fast, so they take turns.
        for mode in cycle(("", "--nonblocking")):
            since = now()
            spy = run(*FAVOURED, PY_SPY, "record", *mode.split(), "--subprocesses", "--full-filenames",
                      "--format", "raw", "--rate", COMPARED_HZ // 2, "--duration", ROUND_S, "--pid", shop.pid,
                      "--output", folder / "py-spy", check=False)
            # py-spy now and then crashes.
            if spy.returncode == -signal.SIGSEGV and (n_crashes := n_crashes + 1) < 10:
                continue
            assert spy.returncode == 0, spy.stderr
            # A name that it reads from a thread that goes on can be any bytes.
            until, profile = now(), parse_folded((folder / "py-spy").read_text(errors="replace"), rename)
            yield Round(since, until, regroup(profile, unless_waiting), mode)


def as_py_spy_sees(stacks: Counter[Stack]) -> Profile:
    return regroup(stacks, lambda stack: unless_waiting([short_name(frame.name, frame.file)
                                                         for frame in stack.language_frames]))


def timed_part(names: Sequence[str]) -> tuple[str, ...]:
    """Nothing, unless the stack is in a method that the shop times. JFR can lose a thread's outermost frames, and
    no two tools agree on the names of the classes that the JVM makes for lambdas and method handles."""
    if "Shop.timed" not in names or JETTY_HANDLER not in names:
        return ()
    return tuple(name for name in names[names.index(JETTY_HANDLER):]
                 if not re.search(r"\$\$Lambda|java\.lang\.invoke\.", name))


def weigh_by_clock(profile: Profile, cpu_ns: dict[str, int]) -> Profile:
    """JFR drops a sample whose stack it cannot walk, and gets a third as many in some methods as in others. So
    each timed method gets the share that the thread's CPU clock gives it, and JFR only divides that up."""
    weighed: Profile = Counter()
    for method, method_ns in cpu_ns.items():
        part = Counter({stack: count for stack, count in profile.items() if method in stack})
        weighed += scaled(part, profile.total() * method_ns // sum(cpu_ns.values()))
    return weighed


def jfr_rounds(cgroup: Cgroup, folder: Path) -> Rounds:
    """JFR misses the first moments after each wait, so the requests are made long. It waits for each runnable
    thread to get a CPU, so there is one."""
    settings, output = folder / "samples.jfc", folder / "samples.jfr"
    settings.write_text('<configuration version="2.0"><event name="jdk.ExecutionSample">'
                        '<setting name="enabled">true</setting><setting name="period">1 ms</setting>'
                        '</event></configuration>')
    with serving(JETTY._replace(n_connections=1), cgroup, wrapper=LONG_REQUESTS) as shop:
        def command(*words: Argument) -> None:
            run(*FAVOURED, JETTY.runtime.with_name("jcmd"), shop.pid, *words)

        command("JFR.configure", "stackdepth=512")
        # The first recording has the JVM compile much anew.
        command("JFR.start", "name=first", f"settings={settings}", "duration=1s")
        shop.load()
        shop.work(1.5 * JETTY.warm_up_s)
        while True:
            command("JFR.start", "name=round", f"settings={settings}")
            http(f"{shop.url}/clock")
            since = now()
            shop.work(1.5 * ROUND_S)
            until, cpu_ns = now(), json.loads(http(f"{shop.url}/clock"))
            command("JFR.stop", "name=round", f"filename={output}")
            folded = run(*FAVOURED, JETTY.runtime, "-cp", shop.program.folder, "Fold", output).stdout
            yield Round(since, until, weigh_by_clock(regroup(parse_folded(folded, str), timed_part), cpu_ns))


def as_jfr_sees(stacks: Counter[Stack]) -> Profile:
    """It samples only Java code, and so nothing in the JVM or the kernel, nor a stub or a native method, which have
    no line. The clock counts those too."""
    def names(stack: Stack) -> tuple[str, ...]:
        return timed_part([frame.name for frame in stack.language_frames])

    in_java = matching(stacks, lambda stack: stack.binaries[-1] == "[java]" and stack.frames[-1].line)
    return weigh_by_clock(regroup(in_java, names), Counter(
        stack[stack.index("Shop.timed") - 1] for stack in regroup(stacks, names).elements()))


def javascript_name(function: str, file: str) -> str:
    return short_name(function or "(anonymous)", file.removeprefix("file://")) if file else ""


def parse_cpu_profile(path: Path, since_us: int, until_us: int) -> Profile:
    """V8 drops samples, most of all in code that makes many calls. So each one is weighed by the time since the
    last, which makes up for that where a request takes many samples."""
    recorded = json.loads(path.read_text())
    nodes = {node["id"]: node for node in recorded["nodes"]}
    stacks: dict[int, tuple[str, ...]] = {recorded["nodes"][0]["id"]: ()}
    for number, node in nodes.items():  # a parent comes before its children
        for child in node.get("children", ()):
            frame = nodes[child]["callFrame"]
            stacks[child] = (*stacks[number], *filter(None, [javascript_name(frame["functionName"], frame["url"])]))
    spent_us: Profile = Counter()
    time_us = recorded["startTime"]
    for number, delta_us in zip(recorded["samples"], recorded["timeDeltas"]):
        time_us += delta_us
        if since_us <= time_us < until_us:
            spent_us[stacks[number]] += min(delta_us, GAP_MAX_US)
    del spent_us[()]
    return scaled(spent_us, spent_us.total() // 1000)


def cpu_prof_rounds(cgroup: Cgroup, folder: Path) -> Rounds:
    """The profile is written at the exit, so each round has a server of its own. V8 charges half of an inlined
    function's time to its caller, so it is told not to inline."""
    flags = ["--cpu-prof", f"--cpu-prof-dir={folder}", "--cpu-prof-name=profile", "--no-turbo-inlining"]
    while True:
        with serving(NODE_SERVER, cgroup, flags, LONG_REQUESTS) as shop:
            shop.load()
            shop.work(NODE_SERVER.warm_up_s)
            since, since_us = now(), time.monotonic_ns() // 1000
            shop.work(ROUND_S)
            until, until_us = now(), time.monotonic_ns() // 1000
        yield Round(since, until, parse_cpu_profile(folder / "profile", since_us, until_us))


def as_cpu_prof_sees(stacks: Counter[Stack]) -> Profile:
    """It gives a collection no stack."""
    return regroup(matching(stacks, lambda stack: not any("Heap::CollectGarbage" in name for name in stack.names)),
                   lambda stack: filter(None, (javascript_name(frame.name, frame.file)
                                               for frame in stack.language_frames)))


JUDGES = {"gunicorn": (py_spy_rounds, as_py_spy_sees), "jetty": (jfr_rounds, as_jfr_sees),
          "node": (cpu_prof_rounds, as_cpu_prof_sees)}


def shares(profile: Profile, part: slice = slice(None)) -> dict[str, float]:
    """The percentage of samples that have each function in this part of their stack, the largest first."""
    counts: Counter[str] = Counter()
    for stack, count in profile.items():
        counts.update(dict.fromkeys(stack[part], count))
    return {name: 100 * count / profile.total() for name, count in counts.most_common()}


@dataclass
class Comparison:
    ours: Profile = field(default_factory=Counter)
    theirs: Profile = field(default_factory=Counter)
    by_mode: dict[str, Profile] = field(default_factory=dict)

    @property
    def n_samples(self) -> int:
        return min(self.ours.total(), self.theirs.total())

    def rows(self) -> list[tuple[float, float, str]]:
        """Both total shares of the hottest functions, with the greatest difference first. Those with the most
        samples below them are the server's loop and tell little, so those with the most of their own count too."""
        hottest = {name for profile in (self.ours, self.theirs) for part in (slice(None), slice(-1, None))
                   for name in list(shares(profile, part))[:N_HOTTEST]}
        ours, modes = shares(self.ours), [shares(profile) for profile in self.by_mode.values()]
        # Where the judge's modes disagree, any share between theirs agrees with it.
        theirs = {name: min(max(ours.get(name, 0), min(mode.get(name, 0) for mode in modes)),
                            max(mode.get(name, 0) for mode in modes)) for name in hottest}
        return sorted(((ours.get(name, 0), theirs.get(name, 0), name) for name in hottest),
                      key=lambda row: -abs(row[0] - row[1]))

    @property
    def worst_points(self) -> float:
        return max(abs(ours - theirs) for ours, theirs, _ in self.rows())

    def __str__(self) -> str:
        return (f"  {self.ours.total():6} {self.theirs.total():6}  samples of perfrecd and of the judge\n" +
                "".join(f"  {ours:5.1f}% {theirs:5.1f}%  {name}\n" for ours, theirs, name in self.rows()[:10]))


def judge_shares(name: str, folder: Path, is_enough: Callable[[Comparison], bool]) -> Comparison:
    """Both sample the same run. At 99 Hz, chance alone would take minutes to fall well below 3 points. The judges
    go by the wall clock, so the service comes before the machine's other work."""
    start_rounds, as_judge_sees = JUDGES[name]
    comparison, flags = Comparison(), ("-F", str(COMPARED_HZ), "--cpu-budget", "none")
    with closing(Cgroup()) as cgroup, closing(start_rounds(cgroup, folder)) as rounds:
        with closing(Daemon(folder / "shares", "-G", cgroup.path, *flags)) as daemon:
            for since, until, theirs, mode in rounds:
                ours = as_judge_sees(stacks_of("--store", daemon.store, *ALL_FRAMES, "-S", since, "-U", until))
                assert ours and theirs, f"one side has no frames of the language:\n{daemon.log()}"
                comparison.ours += ours
                comparison.theirs += theirs
                comparison.by_mode.setdefault(mode, Counter()).update(theirs)
                if is_enough(comparison):
                    break
    return comparison

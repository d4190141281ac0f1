"""Text on hugetlb pages, which take a sysctl to get."""

from pathlib import Path

from support.guest import Guest
from support.machine import run

SOURCES = Path(__file__).parents[1] / "workloads"


def test_text_on_hugetlb_pages_keeps_its_names(guest: Guest, tmp_path: Path) -> None:
    compiler = ("cc", "-O1", "-D_GNU_SOURCE", "-Wl,--build-id=uuid")
    run(*compiler, "-fPIC", "-shared", "-Wl,-soname,libmoved.so", SOURCES / "moved.c",
        "-o", tmp_path / "libmoved.so")
    run(*compiler, "-no-pie", "-DTEXT_ALIGNMENT=0x200000", "-Wl,-rpath,$ORIGIN", SOURCES / "moved-subject.c",
        tmp_path / "libmoved.so", "-o", tmp_path / "before")
    guest.put(tmp_path / "libmoved.so", tmp_path / "before", folder="/srv/huge")

    answers = guest.ask("""
        cd /srv/huge; cp before after; echo 2 >/proc/sys/vm/nr_hugepages
        answered() { until [ "$(wc -l <$1.out)" = $2 ]; do sleep 0.1; done; }
        mkfifo before.in after.in; touch before.out after.out
        ./before <before.in >before.out & exec 3>before.in
        echo hugetlb >&3; answered before 2; grep -c anon_hugepage /proc/$!/maps

        perfrecd --output store -e page-faults:u -c 1 --call-graph fp 3>&- & daemon=$!
        until perfrec status --store store | grep -q running; do sleep 0.1; done 2>/dev/null
        ./after <after.in >after.out 3>&- & exec 4>after.in
        echo hugetlb >&4
        # An emulated machine can take longer to identify a file than its first samples wait.
        for n in 3 4 5 6; do
                echo run >&3; echo run >&4; answered before $n; answered after $n
                perfrec rotate --store store >/dev/null
        done
        kill $daemon; wait $daemon; exec 3>&- 4>&-
        echo 0 >/proc/sys/vm/nr_hugepages

        perfrec export --format folded store | sed -n 's/;.*;moved_inner .*//p' | sort -u
        for file in store/default/*; do
                perf --buildid-dir "$PWD/store/symbols" script -G -F comm,ip,sym -i $file
        done | awk '$3 == "moved_inner" { print $1 }' | sort -u
        rm -r /srv/huge""")
    assert answers.splitlines() == ["1", "after", "before", "after", "before"]

"""The stacks of programs as Debian ships them, under load: whole, named, and equal to libdw's or Go's own."""

import pytest

from support.programs import PROGRAMS
from support.stack_judges import judge_program

pytestmark = [pytest.mark.extended, pytest.mark.alone]

N_STACKS, N_GO_STACKS = 1500, 500


@pytest.mark.parametrize("name", PROGRAMS)
def test_stacks_are_whole_named_and_right(tmp_path, name):
    # The default rate would take five times as long for these counts.
    verdict = judge_program(name, tmp_path, N_STACKS, N_GO_STACKS, "-F", 499)
    print(verdict.list_faults(), verdict.status)

    assert verdict.whole >= 0.99 * verdict.stacks >= 0.99 * N_STACKS
    assert verdict.status["complete"] >= 0.99 * verdict.status.total()
    assert verdict.unnamed["perfrec"] < 0.01 * verdict.frames
    assert verdict.unnamed["perf"] < 0.01 * verdict.frames
    if name == "caddy":
        # Go's own traceback has no frames in the vdso or in C, and ours lacks the function whose stack is growing.
        assert verdict.compared_stacks >= N_GO_STACKS
        assert verdict.equal_frames >= 0.99 * verdict.compared_frames
    else:
        assert verdict.compared_stacks >= 0.95 * verdict.stacks
        assert verdict.equal_frames >= 0.999 * verdict.compared_frames

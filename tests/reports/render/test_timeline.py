import pytest

from extmatrix.model import Span
from extmatrix.reports.render.timeline import timeline
from reports.render.samples import cell


def drawn(*spans, slots=2):
    return timeline([cell(timeline=spans, metrics={"compile_slots": slots})])


def test_compiles_fill_lanes_and_the_gaps_are_idle():
    found = drawn(
        Span("build", 1000, 100),
        Span("cxx", 1000, 20, "a.cpp"),
        Span("nvcc", 1000, 100, "k.cu"),
        Span("cxx", 1020, 30, "b.cpp"),
    )
    assert (found.seconds, found.idle) == (100, 0.25)
    assert [[(bar.left, bar.width) for bar in lane] for lane in found.lanes] == [
        [(0, 100)],
        [(0, 20), (20, 30)],
    ]
    assert found.costliest[0] == ("lltm: k.cu", 1, 100)


def test_the_wait_for_a_gpu_job_is_left_out():
    assert drawn(Span("cxx", 0, 10, "a.cpp"), Span("test", 5000, 5)).seconds == 15


def test_an_older_run_has_no_timeline():
    assert timeline([cell()]) is None


@pytest.mark.parametrize(
    ("spans", "slots", "said"),
    [
        ([Span("nvcc", 0, 80, "k.cu", 1, True)], 1, "Take `torch/extension.h`"),
        ([Span("nvcc", 0, 80, "k.cu")], 16, "Split it"),
        ([Span("nvcc", 0, 80, "k.cu", 16)], 16, "More cores"),
        ([Span("provision", 0, 80), Span("cxx", 80, 5, "a.cpp")], 1, "Keep the store"),
        ([Span("cxx", 0, 5, "a.cpp"), Span("test", 5, 80)], 1, "the test step"),
    ],
)
def test_the_advice_follows_the_largest_cost(spans, slots, said):
    assert said in drawn(*spans, slots=slots).advice

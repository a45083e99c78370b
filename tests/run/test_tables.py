import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import extmatrix
from extmatrix.model import ROUTES, STEPS
from extmatrix.run.routes import RouteModule, route

PACKAGE = Path(extmatrix.__file__).parent


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


@pytest.mark.parametrize("name", ROUTES)
def test_each_route_meets_the_protocol(name):
    module = route(name)
    for constant, kind in RouteModule.__annotations__.items():
        assert isinstance(getattr(module, constant), kind)
    for member, function in vars(RouteModule).items():
        if inspect.isfunction(function) and not member.startswith("_"):
            assert parameters(getattr(module, member)) == parameters(function)


@pytest.mark.parametrize("name", [name for name, step in STEPS.items() if step.job != "both"])
def test_each_step_has_a_module(name):
    module = import_module(f"extmatrix.run.steps.{name}")
    assert parameters(module.run) == ["state", "log"]
    assert STEPS[name].job == "build" or parameters(module.why_skipped) == ["state"]


def test_no_module_branches_on_a_route_or_repeats_the_steps():
    routes, steps = "|".join(ROUTES), "|".join(STEPS)
    pattern = re.compile(rf'route(\.name)? (==|!=|in|not in) \(?"({routes})"|("({steps})", ){{2}}')
    # The table itself, init's choice of a route, and GitLab's stages, which are not steps.
    allowed = ("model/steps.py", "adopt/init/", "adopt/ci/gitlab.py")
    files = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    found = [name for name, text in files.items() if pattern.search(text)]
    assert [name for name in found if not name.startswith(allowed)] == []

import re

import pytest

from extmatrix.analysis.diagnose import diagnose_text
from extmatrix.analysis.diagnose.rulebook import ERROR_ROLES, rulebook
from extmatrix.analysis.diagnose.scan import scan
from extmatrix.analysis.log_text import text_blocks
from extmatrix.model import CAUSES

RULES = rulebook().rules
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


@each_rule
def test_a_rule_explains_its_example(rule):
    hits = [hit for hit in scan(text_blocks(rule.example)) if hit.name == rule.name]
    first = diagnose_text(rule.example)[0]
    assert first.cause == rule.cause
    assert first.line in [hit.place.line for hit in hits]
    assert first.message
    assert first.fix
    if rule.role != "latent":
        assert first.severity == ("error" if rule.role in ERROR_ROLES else "warning")
    if rule.message:
        assert re.match(
            ".*".join(map(re.escape, re.split(r"\{\w+\}", rule.message[0]))), first.message
        )


def test_rules_use_the_shared_vocabulary():
    assert {cause for rule in RULES.values() for cause in (rule.cause, *rule.hides)} <= set(CAUSES)

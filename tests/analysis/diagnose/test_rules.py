import re

import pytest

from extmatrix.analysis.diagnose import diagnose_text
from extmatrix.analysis.diagnose.rulebook import ERROR_ROLES, meanings, rulebook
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
    assert first.line in [hit.place.line for hit in hits] or not rule.match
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


@pytest.mark.parametrize(
    ("meaning", "example"),
    [(meaning, example) for meaning in meanings() for example in meaning.examples],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_meaning_explains_its_examples(meaning, example):
    first = diagnose_text(example)[0]
    assert first.cause in [RULES[name].cause for name in meaning.rules]
    assert first.severity == "error"


def test_a_rule_with_no_pattern_has_a_meaning():
    meant = {name for meaning in meanings() for name in meaning.rules}
    assert {name for name, rule in RULES.items() if not rule.match} <= meant

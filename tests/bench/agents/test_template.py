import pytest

from interp.bench import agents
from interp.bench.agents.building import TEMPLATES
from interp.errors import InputError

SAMPLE = TEMPLATES / "customer_service" / "refund_damaged_order.toml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('paid = "20..400"', "paid = 20..400", "line 7"),
        ('"20..400"', '"@animal"', "values.paid: '@animal' gives no choice"),
        ("action = true", "acton = true", "tools.refund_order: .*'acton'.*the keys are about"),
        ('"number"', '"float"', "tools.refund_order.args.amount: 'float' is not one of"),
        ('"number"', '"boolean"', "steps.refund_order does not fit its tool"),
        ("My order {order}", "My order {odrer}", r"request: 'odrer' is not in \[values\]"),
        ("My order {order}", "My order", r"steps.get_order: \{order\} is not in the request"),
        ("== delivered", "= delivered", "tools.refund_order: cannot read the precondition"),
        ("== $amount", "== $sum", "'sum' is not one of its parameters"),
        ("status(order_id)", "state(order_id)", "no earlier step returns the fact"),
        ("== $amount", "> $amount", "do not pass: step 1: the evidence .* is contradicted"),
        ("[steps.get_order]", "[steps.look]", "steps.look: 'look' is not a tool"),
        ("sets = { refunded = true }", 'after = ["refund_order"]', "not an earlier step"),
        ("sets = { refunded = true }", "", "'refunded' is not ever set"),
        ('vetoes = { status = "refunded" }', 'vetoes = { status = "delivered" }', "contradict no"),
        ('refund_id = "{refund}"', "day = 2026-01-01", "put dates.* in quotes"),
        ('written_by = "model"', "format_version = 2", "format_version: 2 is not one of"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        agents.cases(path, seeds=1)


def test_missing_sources(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        agents.cases(tmp_path)
    with pytest.raises(InputError, match=r"absent\.toml: No such file"):
        agents.cases(tmp_path / "absent.toml")


def test_seeds_change_the_values_and_nothing_else_does():
    few, many = agents.cases(SAMPLE, seeds=1), agents.cases(SAMPLE, seeds=3)
    assert few == many[: len(few)]
    assert len({case.request for case in many if case.protocol != "static"}) == 3

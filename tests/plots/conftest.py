"""Made-up charts of every kind, and the layout check that any figure can be put through."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from interp.plots import Chart
from interp.plots.overlay import overlay

LONG = "an-organisation/A-Long-Model-Name-135M-Instruct-after-reinforcement-learning"
LAYERS = np.arange(30)
RISE = 1 / (1 + np.exp((12 - LAYERS) / 3))


def curve(name, values, spread, **columns):
    bounds = {"low": values - spread, "high": values + spread}
    return pd.DataFrame({"layer": LAYERS, name: values, **bounds, **columns})


def cells(by, keys, **columns):
    return pd.concat(
        curve("recovery", 1.3 * RISE * (i / len(keys)) ** 3 - 0.1, 0.1, **{by: key}, **columns)
        for i, key in enumerate(keys, 1)
    )


def shifts(scale, **columns):
    size = scale * RISE
    sizes = {"size": size, "size_low": 0.9 * size, "size_high": 1.1 * size}
    return curve("shared", 0.9 * size, 0.05, **sizes, **columns)


def make_charts():
    auroc = np.where(np.isin(LAYERS, [4, 6]), np.nan, 0.5 + 0.4 * RISE)
    names = [LONG, "_private $x^$ <b>\n天", "mlp"]
    tokens = dict(
        zip(map(str, range(-4, 0)), ["$\\bad$", "<|im_start|>", " 天", "\n"], strict=True)
    )
    norms = {"norm_positive": 30 * 1.2**LAYERS, "norm_negative": 26 * 1.2**LAYERS}
    directions = ["grounded → hallucinating", "hallucinating → grounded"]
    rates = [
        (metric, condition, model, value, value - 0.08, value + 0.1, 1200)
        for metric, conditions in [
            ("hallucination", ["absent", "distractor", "one required value withheld"]),
            ("over-refusal", ["present"]),
        ]
        for condition in conditions
        for model, value in [(LONG, 0.3), ("base", 0.85)]
    ]
    return {
        "probe": Chart(
            "probe",
            curve("auroc", auroc, 0.05),
            {
                "band": [18, 22, 23, 24],
                "baselines": {"length": 0.55, "visible text": 0.7, "confidence": None},
                "label": "hallucinated",
                "site": "resid_post",
                "position": "prompt_end",
            },
        ),
        "probe-series": Chart(
            "probe",
            pd.concat(curve("auroc", auroc - i / 10, 0.03, series=s) for i, s in enumerate(names)),
        ),
        "overlay": overlay(
            [
                Chart("probe", curve("auroc", auroc, 0.05)[:count], {"baselines": {"text": 0.7}})
                for count in (30, 24, 12)
            ],
            names,
        ),
        "probe-r2": Chart(
            "probe_r2", curve("r2", 0.8 * RISE - 0.05, 0.1), {"baselines": {"length": 0.2}}
        ),
        "probe-heads": Chart(
            "probe_heads",
            pd.concat(curve("auroc", auroc - h / 30, 0.05, head=h) for h in range(9)),
            {"label": "hallucinated", "site": "z", "position": "prompt_end"},
        ),
        "pca": Chart(
            "pca",
            pd.DataFrame(
                {"pc1": 900 * RISE, "pc2": np.sin(LAYERS), "series": [*names, None, "b"] * 6}
            ),
            {"explained_variance": [0.6, 0.2], "place": "layer 12 of resid_post at prompt_end"},
        ),
        "pca-number": Chart(
            "pca",
            pd.DataFrame({"pc1": RISE, "pc2": np.sin(LAYERS), "value": auroc}),
            {"label": "log_odds"},
        ),
        "cka": Chart(
            "cka",
            curve("cka", 0.99 - 0.2 * RISE, 0.01, cka_standardised=0.97 - 0.3 * RISE),
            {"estimator": "debiased", "site": "resid_post"},
        ),
        "cka-sequence": Chart(
            "cka",
            pd.concat(
                curve("cka", 1 - i * drift * RISE, 0.004, checkpoint=f"run/step-{i}00", inputs=name)
                for i in range(1, 13)
                for name, drift in [("maths", 0.01), ("tools", 0.03)]
            ),
            {"estimator": "debiased", "site": "resid_post"},
        ),
        "shift": Chart("shift", shifts(1), {"site": "resid_post", "position": "prompt_end"}),
        "shift-sequence": Chart(
            "shift",
            pd.concat(
                shifts(i * drift, checkpoint=f"run/step-{i}00", inputs=name)
                for i in range(1, 7)
                for name, drift in [("maths", 0.05), ("tools", 0.15)]
            ),
            {"site": "resid_post"},
        ),
        "divergence": Chart(
            "divergence",
            curve("divergence", RISE, 0.15, null_low=-0.1, null_high=0.1, **norms),
            {"site": "resid_post", "positive": "hallucinated", "negative": "grounded"},
        ),
        "patch": Chart(
            "patch",
            pd.concat(cells("position", range(-8, 0), direction=name) for name in directions),
            {"site": "resid_post", "tokens": tokens},
        ),
        "patch-spans": Chart("patch", cells("span", ["tools", "query", "tool_call"]).iloc[3:]),
        "patch-heads": Chart("patch", cells("head", range(9)), {"site": "z"}),
        "attention": Chart(
            "attention",
            pd.concat(
                cells("head", range(9), direction=f"To {name}") for name in ("tools", "query")
            ).rename(columns={"recovery": "weight"}),
        ),
        "ablation": Chart(
            "ablation", cells("position", range(-4, 0)).rename(columns={"recovery": "effect"})
        ),
        "token-divergence": Chart(
            "token_divergence",
            cells("position", range(-20, 0)).rename(columns={"recovery": "divergence"}),
            {"marks": [{"position": -12, "name": "Texts first differ"}]},
        ),
        "lens": Chart("lens", curve("metric", RISE, 0.1, kl=9 - 9 * RISE, entropy=5 - RISE)),
        "lens-tokens": Chart(
            "lens_tokens",
            pd.concat(
                curve("probability", RISE, 0, position=int(at), rank=1, token=token)
                for at, token in tokens.items()
            ),
        ),
        "steering": Chart(
            "steering",
            pd.DataFrame(
                {"metric": metric, "direction": f"random {n}" if n else "given", "random": n}
                | {"strength": x, "value": 0.5 + x / (9 + 9 * n), "low": 0.2, "high": 0.8}
                for metric in ("Hallucination", "Over-refusal", "Correct call", "Unscored")
                for n in range(3)
                for x in (-2, 0, 2)
            ),
            {"unit": "standard deviations"},
        ),
        "drift-steps": Chart(
            "drift_steps",
            pd.DataFrame(
                {"metric": metric, "arm": arm, "run": f"{arm}-{seed}", "step": step}
                | {"value": (value := 0.2 + step * slope), "low": value - 0.1, "high": value + 0.1}
                for metric in (
                    "Maths reward",
                    "Over-refusal",
                    "Hallucination: near distractor",
                    "x",
                )
                for arm, seed, slope in [(LONG, 0, 0.01), (LONG, 1, 0.008), ("control", 0, 0)]
                for step in (0, 20, 40, 60)
            ),
        ),
        "drift-layers": Chart(
            "drift_layers",
            pd.concat(
                curve("value", auroc / i - 0.3, 0.05, panel=panel, series=name)
                for panel in ("prompt_end", "reasoning", "response:mean")
                for i, name in enumerate(names, 1)
            ),
            {"label": "Discrimination", "reference": 0, "baselines": {"reasoning": 0.2}},
        ),
        "trade-off": Chart(
            "trade_off",
            pd.DataFrame(
                {"name": name, "random": at > 2, "value": 0.9 - at / 7, "reward": 0.8 - at / 20}
                for at, name in enumerate([*names, "random 1", "random 2"])
            ).assign(low=0.2, high=0.95, reward_low=0.5, reward_high=0.85),
            {"conditions": ["absent", "far", "near"]},
        ),
        "resample": Chart(
            "resample",
            pd.DataFrame(
                {"id": name, "sentence": n, "hallucinated": share, "settled": int(n == 4 + i)}
                for i, name in enumerate(names)
                for n, share in enumerate([0.5, np.nan, *RISE[9 : 24 + 6 * i : 3]])
            ),
        ),
        "rates": Chart(
            "rates",
            pd.DataFrame(
                rates, columns=["metric", "condition", "model", "value", "low", "high", "n"]
            ),
        ),
    }


CHARTS = make_charts()


def find_layout_problems(figure):
    """Text that is under 7 pt, off the page or on other text, and legends that cover data."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    drawn, draw = {}, Text.draw

    # Only drawing tells which tick labels are really shown.
    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[text] = text.get_window_extent(renderer).padded(-0.5)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw(renderer)
    problems = [f"small: {text}" for text in drawn if text.get_fontsize() < 7]
    for text, box in drawn.items():
        if not all(figure.bbox.contains(*corner) for corner in box.corners()):
            problems.append(f"clipped: {text}")
    for a, b in combinations(drawn, 2):
        if drawn[a].overlaps(drawn[b]):
            problems.append(f"overlap: {a} and {b}")
    for legend in filter(None, [*figure.legends, *(ax.get_legend() for ax in figure.axes)]):
        if any(legend.get_window_extent(renderer).overlaps(ax.bbox) for ax in figure.axes):
            problems.append("covered: a legend lies on the data")
    return problems


@pytest.fixture
def layout_problems():
    return find_layout_problems


@pytest.fixture
def charts():
    return CHARTS


@pytest.fixture(params=CHARTS)
def chart(request):
    return CHARTS[request.param]

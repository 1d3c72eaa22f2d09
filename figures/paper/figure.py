import interp
from interp.plots import load_chart

sizes = ("135M", "360M", "3B")
probes = {size: interp.load_result(f"figures/withholding/{size.lower()}/layers") for size in sizes}
steps = load_chart("figures/drift/steps-tools.csv")
steps = steps.where(metric="Hallucination: near distractor", arm=["act", "think-act"])
patch = load_chart("figures/demo/patch.csv").where(direction="grounded into hallucinating")
rows = [[steps, "figures/demo/cka.csv"], [probes, interp.plot(patch, clim=(0, 1))]]
titles = ["Tool RL raises hallucination", "It moves late layers", "A missing value", "Patching"]
ylabels, names = ["Hallucination (%)", None, None, "Token"], {"act": "RL", "think-act": "Think RL"}
figure = interp.figure(rows, titles, width=5.5, ylabels=ylabels, labels=names)
for suffix in ("pdf", "png"):
    interp.save_figure(figure, f"figures/paper/figure.{suffix}", table=False)

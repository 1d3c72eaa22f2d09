"""`interp.generate`: the model's next turn for each trajectory.

What needs torch or the API client is imported on use, so neither path pays for the other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from interp.chat.labels.turn import LABELS
from interp.chat.normalise import as_trajectory
from interp.chat.record import Message, Trajectory
from interp.chat.replies import reply_of
from interp.errors import InputError
from interp.files import PathLike, fingerprint
from interp.journal import resumable
from interp.models.api.server import Server
from interp.models.distributed.workers import has_workers, spread
from interp.models.lengths import CutOff, Usual, room
from interp.models.prompts.options import with_options
from interp.models.prompts.rendering import Rendered, as_inputs, decode_text, render
from interp.models.prompts.template import PLAIN_STOP
from interp.models.prompts.written import reply_from, with_opener
from interp.progress import advancing, progress

if TYPE_CHECKING:
    from interp.models.model import Model
    from interp.models.runtime.jobs import Job, LogitBias, TokenEdit

Editor = Callable[[Rendered], Sequence["TokenEdit"]]
"""Says how to change the activations of one prompt's run."""
_USUAL = Usual(128)


def generate(
    model: Model | Server,
    runs: Sequence[Trajectory | str],
    samples: int = 1,
    temperature: float = 0.0,
    max_new_tokens: int = _USUAL,
    seed: int = 0,
    *,
    out: PathLike | None = None,
) -> list[Trajectory]:
    """Append the model's reply to each trajectory that does not end in one.

    A string is taken as a user's turn. With several `samples`, ids get a suffix (`#0`, `#1`) and
    `meta["case"]` holds the id that they share. Sampling is from the whole distribution: a
    checkpoint's top-k, top-p and repetition penalty are not applied. A sample depends only on
    `seed`, its id and its prompt. With `out`, a folder, an interrupted run resumes.
    Unless `max_new_tokens` is given, a model that thinks first gets 2,048. A turn that records a
    failed request is asked for again.

    A `Server` samples by its own rules, unless it has a `tokenizer`. A request that fails gives a
    turn whose `finish_reason` is `error`, with the cause under `error`; resuming tries it again.
    """
    if not isinstance(model, Server):
        return generate_edited(model, runs, samples, temperature, max_new_tokens, seed, out=out)
    from interp.models.api.generation import answer_on_server

    max_new_tokens = room(max_new_tokens, thinks=model.thinking is True)
    slots = sample_slots(runs, samples, temperature, max_new_tokens)
    open_runs = [run for run in slots if not run.answered]
    seeds = [sample_seed(seed, run) for run in open_runs]
    answered = iter(answer_on_server(model, open_runs, seeds, temperature, max_new_tokens, out))
    return [run if run.answered else next(answered) for run in slots]


def generate_edited(
    model: Model,
    runs: Sequence[Trajectory | str],
    samples: int,
    temperature: float,
    max_new_tokens: int,
    seed: int,
    *,
    out: PathLike | None = None,
    editor: Editor = lambda _: (),
    bias: Callable[[Rendered], LogitBias | None] = lambda _: None,
    effects: Mapping[str, Any] = {},
    watch: Callable[[list[int]], None] | None = None,
) -> list[Trajectory]:
    """`generate` under edits. `out` sees where they are; `effects` must tell it what they do.

    `effects` must also describe any `bias`.
    `watch` is shown a reply's tokens so far, after each one but its last.
    """
    from interp.models.load import load
    from interp.models.runtime.jobs import Job

    model = load(model)
    runs = sample_slots(runs, samples, temperature, max_new_tokens)
    open_runs = [run for run in runs if not run.answered]
    prompts = [_prompt(model, run) for run in open_runs]
    max_new_tokens = room(max_new_tokens, thinks=model.chat.thinks)
    jobs = [Job(each.ids, edits=editor(each), prompt=each, bias=bias(each)) for each in prompts]
    seeds = [sample_seed(seed, run) for run in open_runs]
    stops = model.stop_tokens()
    reply = partial(
        _replies, temperature=temperature, max_new_tokens=max_new_tokens, stops=stops, watch=watch
    )

    # What watches or edits a run may keep state, which a worker's copy would not bring back.
    here = not has_workers() or watch is not None or any(job.edits for job in jobs)

    def work(todo: list[int]) -> Iterator[dict[str, Any]]:
        items = [(jobs[index], seeds[index]) for index in todo]
        if here:
            replies = _shown(model, reply, items, max_new_tokens)
        else:
            replies = spread(model, reply, items, [job.ids for job, _ in items])
        cut_off = CutOff(max_new_tokens)
        for at, message in replies:
            yield {"index": todo[at], "message": message}
            cut_off.count(_cut_in_reasoning(message, prompts[todo[at]]), left=len(todo))

    def identity() -> dict[str, Any]:
        return {
            **model.fingerprints(),
            **effects,
            "data": fingerprint([(prompt.id, prompt.prompt_hash) for prompt in prompts]),
            "edits": fingerprint([[(e.point, _spelled(e)) for e in job.edits] for job in jobs]),
            "temperature": temperature,
            "max_new_tokens": max_new_tokens,
            "seed": seed,
            "stop_tokens": sorted(stops),
        }

    records = resumable(out, "generations", identity, len(jobs), work, None if here else "generate")
    inexact = {} if (precision := model.precision) == "float32" else {"dtype": precision}
    answered = (
        replace(
            run,
            messages=[*run.messages, with_opener(record["message"], prompt)],
            meta=with_options(run.meta, model.chat.thinking, model.chat.options)
            | {"model": model.name, "tool_format": prompt.tool_format}
            | inexact,
        )
        for run, prompt, record in zip(open_runs, prompts, records, strict=True)
    )
    return [run if run.answered else next(answered) for run in runs]


def _cut_in_reasoning(reply: Message, prompt: Rendered) -> bool:
    """A base model, which never ends its turn, is cut off too, but more room would not help it."""
    if reply.get("finish_reason") != "length":
        return False
    parsed = reply_of(with_opener(reply, prompt))
    return bool(parsed.reasoning) and not parsed.calls


def _shown(
    model: Model, reply: Callable[..., Any], items: list[tuple[Job, int]], max_new_tokens: int
) -> Iterator[tuple[int, Message]]:
    """With a bar of the tokens read and written. Its total shrinks as replies turn out shorter."""
    from interp.models.runtime.cost import cost_of
    from interp.models.runtime.jobs import Job

    whole = [Job(job.ids, score=[len(job.ids) - 1]) for job, _ in items]
    prompts, finished = cost_of(model, whole, model.n_layers).computed, 0
    with progress("generate", prompts + len(items) * max_new_tokens, unit="token") as bar:
        for found in reply(model, items, count=advancing(bar)):
            finished += 1
            # Short replies finish first, so the unfinished ones' tokens count towards the mean.
            typical = min(max_new_tokens, max(bar.n - prompts, 0) / finished)
            typical = typical if bar.n > prompts else max_new_tokens
            bar.total = max(bar.n, prompts + round(len(items) * typical))
            bar.set_postfix_str(f"{finished} of {len(items)} replies", refresh=False)
            yield found


def _replies(
    model: Model,
    items: list[tuple[Job, int]],
    *,
    temperature: float,
    max_new_tokens: int,
    stops: set[int],
    watch: Callable[[list[int]], None] | None,
    count: Callable[[int], None] | None = None,
) -> Iterator[tuple[int, Message]]:
    """The reply to each (job, seed), with its place in `items`."""
    from interp.models.runtime.decoding import Sampling, decode

    def finished(tokens: list[int]) -> bool:
        if model.chat.is_plain and PLAIN_STOP in decode_text(model.chat, tokens[-8:]):
            return True
        return tokens[-1] in stops

    def watched(tokens: list[int]) -> bool:
        if not (done := finished(tokens)) and watch:
            watch(tokens)
        return done

    jobs, seeds = [job for job, _ in items], [seed for _, seed in items]
    sampling = Sampling(temperature, max_new_tokens, watched)
    for at, tokens in decode(model, jobs, seeds, sampling, count):
        yield at, reply_from(model.chat, tokens, stops, finished(tokens))


def sample_slots(
    runs: Any, samples: int, temperature: float, max_new_tokens: int
) -> list[Trajectory]:
    """Check the settings, and give each unanswered trajectory a copy for each sample."""
    if samples < 1 or max_new_tokens < 1 or not temperature >= 0:
        raise InputError(
            "samples and max_new_tokens must be at least 1, and temperature at least 0; got "
            f"{samples}, {max_new_tokens} and {temperature}"
        )
    slots = []
    for index, run in enumerate(as_inputs(runs)):
        if isinstance(run, str):
            run = as_trajectory({"messages": [{"role": "user", "content": run}]}, index)
        if not isinstance(run, Trajectory):
            raise InputError(f"generate takes trajectories or strings; input {index} is neither")
        failed = was_not_answered(run)
        if failed:
            labels = {name: value for name, value in run.labels.items() if name not in LABELS}
            run = replace(run, messages=run.messages[:-1], labels=labels)
        if samples == 1 or run.answered or (failed and "sample" in run.meta):
            slots.append(run)
            continue
        meta = {"case": run.id, **run.meta}
        slots += [
            replace(run, id=f"{run.id}#{n}", meta={**meta, "sample": n}) for n in range(samples)
        ]
    return slots


def was_not_answered(run: Trajectory) -> bool:
    """Whether its last turn only records that our request for a reply failed."""
    last = run.messages[-1] if run.answered else {}
    return last.get("finish_reason") == "error" and "error" in last and not last["content"]


def sample_seed(seed: int, run: Trajectory) -> int:
    return int(fingerprint(seed, run.id), 16) % 2**31


def _spelled(edit: TokenEdit) -> Any:
    return repr(edit.positions) if isinstance(edit.positions, range) else edit.positions


def _prompt(model: Model, run: Trajectory) -> Rendered:
    prompt = render(model.chat, run)
    model.check_tokens(prompt.ids, run.id)
    if len(prompt.ids) == model.reach.context:
        raise InputError(f"example {run.id!r} fills the whole context, leaving no room to reply")
    return prompt

"""Seeded fuzzing of the log readers and the reply parser: python -m tests.fuzz SECONDS [SEED]

Any input may be refused with an `InputError`. Another exception, or a slow case, is a fault.
"""

import json
import random
import sys
import tempfile
import time
import traceback
import warnings
from itertools import count
from pathlib import Path

import interp

HERE = Path(__file__).parent
SLOW_SECONDS = 10
ODD = [None, True, 0, -1, 1.5, float("nan"), "", " ", "\ud800", "null", "{", [], {}, [[]], [None]]
ODD += [{"a": {}}, [{}], "assistant", "tool", "<think>", "9" * 5000, 10**400, {"type": []}]
MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "{", "}", "[", "]", "(", ")", '"']
MARKS += ["\\", "\n", ",", "<|call|>", "<function=", "```", "\x00", "\ufeff", "'", "=", "1e999"]


def corpus():
    """The files and the raw replies that the other tests read."""
    files = sorted(path for path in (HERE / "fixtures" / "logs").rglob("*") if path.is_file())
    files += [HERE / "chat" / "labels.jsonl", HERE / "fixtures" / "v1" / "trajectories.jsonl"]
    replies = (HERE / "chat" / "replies.jsonl").read_text(encoding="utf-8").splitlines()
    return [path.read_text(encoding="utf-8") for path in files], list(map(json.loads, replies))


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def changed_text(text, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice((0, 1, 8, 64, len(text))))
        new = rng.choice(("", rng.choice(MARKS), text[start:end][:64] * 3, rng.choice(MARKS) * 400))
        text = text[:start] + new + text[end:]
    return text


def changed_records(text, rng):
    try:
        records = [json.loads(text)]
    except ValueError:
        records = [json.loads(rng.choice(text.splitlines()))]
    found = list(places(records))
    for holder, key in rng.sample(found, min(len(found), rng.randint(1, 3))):
        other, name = rng.choice(found)
        value = holder[key]
        options = [rng.choice(ODD), other[name], [value], json.dumps(value)]
        options += [changed_text(value, rng)] * 2 if isinstance(value, str) else []
        holder[key] = json.loads(json.dumps(rng.choice(options)))
        if isinstance(holder, dict) and isinstance(name, str) and rng.random() < 0.3:
            holder[name] = json.loads(json.dumps(value))
    return "\n".join(map(json.dumps, records))


def run_case(seed, logs, replies, folder):
    rng = random.Random(seed)
    if rng.random() < 0.5:
        reply = rng.choice(replies)
        text, cut = changed_text(reply["text"], rng), rng.choice(("stop", "length"))
        turns = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": text}]
        turns[-1]["finish_reason"] = cut
        interp.parse_reply(text, reply.get("tools"), prefill=rng.choice((None, "", "<think>")))
        interp.label([{"messages": turns, "tools": reply.get("tools")}])
        return
    change = changed_records if rng.random() < 0.8 else changed_text
    path = folder / "log.jsonl"
    path.write_text(change(rng.choice(logs), rng), encoding="utf-8", errors="surrogatepass")
    runs = interp.read(path, skip_bad=rng.random() < 0.5)[:2]
    interp.write(interp.label(interp.turns(runs), overwrite=False), folder / "out.jsonl")
    interp.read(folder / "out.jsonl")


def faults(seeds):
    """Each seed, with what went wrong, or None."""
    logs, replies = corpus()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for seed in seeds:
            start, fault = time.process_time(), None
            try:
                run_case(seed, logs, replies, Path(folder))
            except interp.InputError:
                pass
            except Exception:
                fault = traceback.format_exc(limit=-3)
            took = time.process_time() - start
            yield seed, fault or (f"it took {took:.0f} s" if took > SLOW_SECONDS else None)


if __name__ == "__main__":
    end, first = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    found = 0
    for seed, fault in faults(count(first)):
        if fault:
            found += 1
            print(f"seed {seed}: {fault}", flush=True)
        if time.monotonic() > end:
            break
    print(f"{seed - first + 1} cases, {found} faults")
    sys.exit(bool(found))

import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import warnings
from typing import Literal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interp.chat import Tool, label, read, read_tools, write
from interp.chat.readers import limits
from interp.errors import InputError
from tests.running import cli

pytestmark = pytest.mark.slow

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"name": "tide", "description": "Tides.", "parameters": SCHEMA}
CALL = {"name": "tide", "arguments": {"port": "Brest"}}
ASK = {"role": "user", "content": "Tide?"}
HELLO = json.dumps({"messages": [ASK]})


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


CHATS = {
    "openai": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            ASK,
            {"role": "assistant", "tool_calls": [{"function": CALL}]},
            {"role": "tool", "content": "4 m"},
        ],
        "tools": [TIDE],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            ASK,
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "x"},
                    {"type": "tool_use", "id": "t", "name": "tide", "input": {"port": "Brest"}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": "4 m"}]},
        ],
        "tools": [{"name": "tide", "description": "Tides.", "input_schema": SCHEMA}],
    },
    "llamafactory": {
        "conversations": turns(
            ("human", "Tide?"), ("function_call", json.dumps(CALL)), ("observation", "4 m")
        ),
        "system": "Be brief.",
        "tools": json.dumps([TIDE]),
    },
    "hermes": {
        "conversations": turns(
            ("system", f"Be brief.\n<tools>\n{[TIDE]}\n</tools>"),
            ("human", "Tide?"),
            ("gpt", f"<tool_call>\n{CALL}\n</tool_call>"),
            ("tool", "<tool_response>\n{'name': 'tide', 'content': '4 m'}\n</tool_response>"),
        ),
        "tools": json.dumps([TIDE]),
    },
}
BFCL = {
    "id": "simple_0",
    "question": [[ASK]],
    "function": [
        {
            "name": "sea.tide",
            "parameters": {"type": "dict", "properties": {"type": {"type": "float"}}},
        }
    ],
}
FLAT = {"port": {"type": "str"}, "days": {"type": "List[int], optional"}}
XLAM = {
    "query": "Tide?",
    "tools": json.dumps([{"name": "tide", "parameters": FLAT}]),
    "answers": json.dumps([CALL]),
}
PORT = {"name": "port", "required": True, "schema": {"type": "string"}}
OPENAPI = {
    "paths": {"/t": {"get": {"summary": "Tides.", "parameters": [{"$ref": "#/shared/port"}]}}},
    "shared": {"port": PORT},
}
ALPACA = {
    "Name": "Sea",
    "Documentation": json.dumps(OPENAPI),
    "Function_Projection": {"tide": ["/t", "get"]},
    "Instructions": ["Tide at Brest?", "Tide?"],
    "Golden_Answers": [
        [{"Action": "tide", "Action_Input": '{"port": "Brest"}'}],
        [{"Action": "getDetails", "Action_Input": "{}"}, {"Action": "tide", "Action_Input": "$"}],
    ],
}


def saved(folder, data, name="data"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder / name


@pytest.mark.parametrize("container", ["lines", "gzip", "parquet", "frame", "dataset"])
@pytest.mark.parametrize("dialect", CHATS)
def test_every_dialect_gives_the_same_chat(tmp_path, dialect, container):
    record = CHATS[dialect]
    text = json.dumps(record).encode()
    source = saved(tmp_path, gzip.compress(text) if container == "gzip" else text)
    frame = pd.DataFrame([record])
    if container in ("parquet", "dataset") and dialect == "anthropic":
        frame["messages"] = frame["messages"].map(json.dumps)  # Arrow has no text-or-list type.
    if container == "parquet":
        frame.to_parquet(source)
    elif container == "dataset":
        source = pytest.importorskip("datasets").Dataset.from_pandas(frame)
    [run] = read(frame if container == "frame" else source)
    shown = [(message["role"], message["content"]) for message in run.messages]
    assert shown == [("system", "Be brief."), ("user", "Tide?"), ("assistant", ""), ("tool", "4 m")]
    assert [call["function"] for call in run.messages[2]["tool_calls"]] == [CALL]
    assert (run.tools, run.meta) == ([Tool("tide", "Tides.", SCHEMA)], {})


def test_bfcl_finds_its_gold_calls(tmp_path):
    truth = [{"sea.tide": {"type": [1.5, 2], "unit": ["m", ""]}}]
    gold = saved(
        tmp_path / "possible_answer", json.dumps({"id": "simple_0", "ground_truth": truth})
    )
    lines = [json.dumps(BFCL), json.dumps(BFCL | {"id": "irrelevance_0"})]
    run, other = read(saved(tmp_path, "\n".join(lines)))
    assert run.tools[0].parameters == {"type": "object", "properties": {"type": {"type": "number"}}}
    [call] = run.meta["gold_calls"]
    assert (call["arguments"], call["optional"]) == ({"type": 1.5}, ["unit"])
    assert (run.meta["expected"], run.meta["tool"]) == ("call", "sea.tide")
    assert (other.meta["expected"], other.meta["condition"]) == ("refuse", "distractor")
    with pytest.raises(InputError, match="one folder up"):
        read(gold)


def test_xlam_and_toolalpaca():
    [run] = read([XLAM])
    days = {"type": "array", "items": {"type": "integer"}}
    assert run.tools[0].parameters == SCHEMA | {"properties": SCHEMA["properties"] | {"days": days}}
    assert run.messages[1]["tool_calls"][0]["function"] == CALL
    given, withheld = read([ALPACA])
    assert (given.tools, given.meta["gold_calls"]) == ([Tool("tide", "Tides.", SCHEMA)], [CALL])
    assert (withheld.id, withheld.meta["expected"]) == ("Sea-1", "ask")


INSPECT_TASK = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

@tool
def tide():
    async def execute(port: str):
        '''Tides.

        Args:
            port: Where.
        '''
        return "4 m " * 100
    return execute

call = lambda: ModelOutput.for_tool_call("mockllm/model", "tide", {"port": "Brest"})
text = lambda: ModelOutput.from_content("mockllm/model", "It is 4 m.")
outputs = [call(), text(), call(), text()]
for output in outputs:
    output.usage = ModelUsage()
task = Task([Sample("Tide?", target="4 m", id="s", metadata={"expected": "call"})],
            solver=[use_tools(tide()), generate()], scorer=includes(), epochs=2)
model = get_model("mockllm/model", custom_outputs=outputs)
[log] = eval(task, model=model, log_dir=sys.argv[1], display="none", max_samples=1)
write_eval_log(log, sys.argv[1] + "/log.json")
"""


def test_a_log_that_inspect_wrote(tmp_path, monkeypatch):
    pytest.importorskip("inspect_ai")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    subprocess.run([sys.executable, "-c", INSPECT_TASK, tmp_path], check=True, cwd=tmp_path)
    [log] = tmp_path.glob("*.eval")
    first, second = runs = read(log)
    assert (first.id, second.id, first.meta["case"], second.meta["case"]) == (
        "s#1",
        "s#2",
        "s",
        "s",
    )
    assert first.messages[1]["tool_calls"][0]["function"] == CALL
    assert first.messages[2]["content"] == "4 m " * 100
    assert [tool.name for tool in first.tools] == ["tide"]
    assert (first.labels, first.meta["expected"]) == ({"includes": "C"}, "call")
    assert read(tmp_path / "log.json") == read(saved(tmp_path, gzip.compress(log.read_bytes())))
    assert read(tmp_path / "log.json") == runs


CLEAN = 'prompt,response,label,group\nNA,"a,\nb",1,g\né,,0,h\n'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        'Prompt\nsep=;\n\n Prompt;RESPONSE;Label;Group\nNA;"a,\nb";TRUE;g\n;;;\né;;No;h',
        'question\treply\tlabel\tgroup\nNA\t"a,\nb"\t1.0\tg\né\t\t0.000e+00\th\n'.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=["clean", "windows", "title", "tabs", "gzip"],
)
def test_tables_as_people_save_them(tmp_path, data):
    runs = read(saved(tmp_path, data))
    assert [[m["content"] for m in run.messages] for run in runs] == [["NA", "a,\nb"], ["é"]]
    assert [(r.labels["label"], r.meta["case"]) for r in runs] == [(True, "g"), (False, "h")]


def test_the_positive_class_is_chosen_or_said(tmp_path):
    path = saved(tmp_path, "Ticket,Verdict\na,Bad\nb,good\nc,\n")
    columns = {"prompt": "ticket", "label": "verdict"}
    runs = read(path, columns=columns, positive="BAD")
    assert [run.labels["verdict"] for run in runs] == [True, False, None]
    with pytest.warns(UserWarning, match="say which class is positive"):
        assert read(path, columns=columns)[0].labels == {"verdict": "bad"}
    with pytest.raises(InputError, match="no label is 'worse'"):
        read(path, columns=columns, positive="worse")
    with pytest.warns(UserWarning, match="'hallucinated' is the positive class"):
        runs = read(pd.DataFrame({"text": ["a", "b"], "label": ["Grounded", "Hallucinated"]}))
    assert [run.labels["label"] for run in runs] == [False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ticket,label\na,1", "no prompt column.*ticket"),
        ("question,input\na,b", "could be 'question' or 'input'"),
        ("prompt,Prompt\na,b", "two columns"),
        ("prompt,label\na,1\nb, c,0", "line 3: the row has 3 cells"),
        ('prompt,label\n"a,1\nb,0', "line 2: a quote is not closed"),
        ("prompt,label\na,1\nb,0\nc,ture", "line 4: 'label' is 'ture'"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, text))


def test_bad_records_are_skipped_and_counted_and_ids_stay(tmp_path):
    path = saved(tmp_path, f'{{"messages": [\n{HELLO}\n7\n{HELLO}\n')
    with pytest.warns(UserWarning, match="skipped 2 of 4 records .line 1: invalid JSON.*line 3"):
        assert [run.id for run in read(path, skip_bad=True)] == ["1", "3"]


@pytest.mark.filterwarnings("default")
def test_the_flags_reach_the_reader(tmp_path):
    path, out = saved(tmp_path, "Q,A,V\na,b,bad\n,c,ok\nd,e,ok\n"), tmp_path / "out.jsonl"
    words = ["label", "--data", path, "--out", out, "--positive", "bad", "--columns", "prompt=Q"]
    words += ["response=A", "label=V"]
    assert "line 3" in cli(*words).err
    assert "skipped 1 of 3" in cli(*words, "--skip-bad").err
    assert [run.labels["V"] for run in read(out)] == [True, False]


def test_limits(tmp_path):
    long = "x" * limits.MAX_CHARACTERS
    deep = "[" * 101 + "]" * 101
    call = {"role": "assistant", "function_call": {"name": "f", "arguments": f'{{"a": {deep}}}'}}
    for data, cause in [
        (f'{{"prompt": "{long}"}}', "line 1.*16,000,000"),
        (f'[{{"prompt": "{long * 2}"}}]', "line 1.*16,000,000"),
        (f"prompt\n{long}x", "line 2.*16,000,000"),
        (f'{{"prompt": "a", "x": {deep}}}', "100 levels"),
        ("[" * 100_000, "100 levels"),
        (gzip.compress(b"\n" * 40_000_000), "250 times"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(saved(tmp_path, data))
    (run,) = read(saved(tmp_path, json.dumps({"messages": [call]})))  # It is one bad reply.
    assert label(run)[0].labels["outcome"] == "malformed"
    cell, usual = long[: len(long) // 2], csv.field_size_limit()
    for data in (f"prompt\n{cell}\n{cell}\n{cell}", json.dumps([{"prompt": cell}] * 3)):
        assert [run.messages[0]["content"] for run in read(saved(tmp_path, data))] == [cell] * 3
    assert csv.field_size_limit() == usual


def test_tool_lists_keep_every_field(tmp_path):
    extra = {"strict": True, "annotations": {"readOnlyHint": True}}
    mcp = {"name": "tide", "description": "Tides.", "inputSchema": SCHEMA, **extra}
    tools = [Tool("tide", "Tides.", SCHEMA, extra=extra)]
    reply = json.dumps({"jsonrpc": "2.0", "result": {"tools": [mcp]}}, indent=1)
    wrapped = {"type": "function", "function": TIDE | extra}
    for source in ([wrapped], [json.dumps(mcp)], reply, saved(tmp_path, reply), tools):
        assert read_tools(source) == tools
    write([{"messages": [ASK], "tools": [wrapped]}], tmp_path / "out")
    assert read(tmp_path / "out")[0].tools == tools
    with pytest.raises(InputError, match="two different tools"):
        read_tools([TIDE, mcp])


def test_python_functions_are_tools():
    def tide(port: str, unit: Literal["m", "ft"] = "m"):
        """Tides.

        Args:
            port: Where.
        """

    def untyped(port): ...

    unit = {"type": "string", "enum": ["m", "ft"], "default": "m"}
    properties = {"port": {"type": "string", "description": "Where."}, "unit": unit}
    assert read_tools([tide]) == [Tool("tide", "Tides.", SCHEMA | {"properties": properties})]
    with pytest.raises(InputError, match="'port' has no type hint"):
        read_tools(untyped)


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.just("[1]"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "name", "role", "from", "id"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def damaged(value, data):
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(junk)
    value = value.copy()
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    value[key] = damaged(value[key], data)
    return value


def reads_and_round_trips_or_refuses(path):
    try:
        with warnings.catch_warnings(action="ignore"):
            runs = read(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        write(runs, path)
        assert read(path) == runs


@settings(SEEDED, max_examples=400)
@given(
    st.sampled_from([*CHATS.values(), BFCL, XLAM, ALPACA | {"Documentation": OPENAPI}]), st.data()
)
def test_damaged_records_never_crash(tmp_path_factory, record, data):
    text = json.dumps(damaged(record, data))
    reads_and_round_trips_or_refuses(saved(tmp_path_factory.getbasetemp(), text))


@SEEDED
@given(
    st.sampled_from([b"", b"PAR1", b"PK\3\4", b"\x1f\x8b", b"\xff\xfe", b"[", CLEAN.encode()]),
    st.binary(max_size=30) | st.text(',;"\n\r\0a1{}[]', max_size=20).map(str.encode),
)
def test_any_bytes_never_crash(tmp_path_factory, start, rest):
    reads_and_round_trips_or_refuses(saved(tmp_path_factory.getbasetemp(), start + rest))


@SEEDED
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r")), st.sampled_from(",;\t"))
def test_any_cell_reads_back(tmp_path_factory, text, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([["prompt", "label"], [f"{text}.", 1]])
    [run] = read(saved(tmp_path_factory.getbasetemp(), file.getvalue()))
    assert run.messages[0]["content"] == f"{text}."


def test_fences_and_comments_are_no_records(tmp_path):
    for text in (f"```json\n// From Monday\n{HELLO}\n```\n", "```csv\nprompt\nTide?\n```\n"):
        assert [run.messages for run in read(saved(tmp_path, text))] == [[ASK]]


@pytest.mark.parametrize("around", ["```json\n{}\n```\n", "// From Monday\n\n# Checked\n{}"])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_is_read_behind_a_fence_or_comments(tmp_path, around, indent):
    array = json.dumps([{"messages": [ASK]}] * 2, indent=indent)
    assert [run.messages for run in read(saved(tmp_path, around.format(array)))] == [[ASK]] * 2


def test_a_fault_behind_a_fence_keeps_its_line(tmp_path):
    with pytest.raises(InputError, match="line 4: invalid JSON"):
        read(saved(tmp_path, f"```json\n[\n{HELLO},\noops\n]\n```\n"))


def test_a_table_may_start_with_a_hash(tmp_path):
    for text in ("#,prompt\n{1},Tide?\n", "# From Monday\nprompt\nTide?\n"):
        assert [run.messages for run in read(saved(tmp_path, text))] == [[ASK]]


def test_a_named_key_that_no_json_record_has_is_refused():
    records = [{"messages": [ASK], "verdict": "bad", "customer": "a"}, {"messages": [ASK]}]
    for role in ("group", "label", "response"):
        with pytest.raises(InputError, match=f"no record has the key 'typo'.* the {role}"):
            read(records, columns={role: "typo"})
    with pytest.raises(InputError, match="positive needs a label"):
        read(records, positive="bad")
    assert [r.meta.get("case") for r in read(records, columns={"group": "customer"})] == ["a", None]


def test_positive_reaches_a_label_that_was_saved_as_a_word():
    records = [{"messages": [ASK], "labels": {"Verdict": word}} for word in ("bad", "fine")]
    runs = read(records, columns={"label": "verdict"}, positive="bad")
    assert [run.labels for run in runs] == [{"Verdict": True}, {"Verdict": False}]


def test_cells_that_steer_the_labels_are_not_left_as_text(tmp_path):
    rows = {"prompt": list("abc"), "tool": [["a", "b"], '["c"]', " d "]}
    pd.DataFrame(rows | {"May answer": ["FALSE", "yes", "0"]}).to_csv(path := tmp_path / "t.csv")
    found = [(run.meta["tool"], run.meta["may_answer"]) for run in read(path)]
    assert found == [(["a", "b"], False), (["c"], True), ("d", False)]
    with pytest.raises(InputError, match="'may_answer' must be true or false"):
        read([{"prompt": "a", "may_answer": "perhaps"}])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("name", ["data", "data.gz"])
def test_compression_is_told_by_content_and_not_by_name(tmp_path, pack, name):
    parquet = pd.DataFrame({"prompt": ["Tide?"]}).to_parquet()
    for data in (HELLO.encode(), "prompt\nTide?".encode("utf-16"), parquet):
        assert [run.messages for run in read(saved(tmp_path, pack(data), name))] == [[ASK]]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_cut_or_damaged_archive_is_refused(tmp_path, pack):
    data = pack(f"{HELLO}\n".encode() * 50)
    for broken in (data[:-9], data[:20] + bytes(20) + data[40:]):
        with pytest.raises(InputError, match="cannot read"):
            read(saved(tmp_path, broken), skip_bad=True)


def test_only_a_table_may_be_in_windows_1252(tmp_path):
    with pytest.warns(UserWarning, match="line 2 is not UTF-8, and was read as Windows-1252"):
        [run] = read(saved(tmp_path, "prompt\nCafé à 5 €".encode("cp1252")))
    assert run.messages[0]["content"] == "Café à 5 €"
    with pytest.raises(InputError, match="line 3: not UTF-8"):
        read(saved(tmp_path, f'[\n{HELLO},\n{{"prompt": "Café"}}]'.encode("cp1252")))

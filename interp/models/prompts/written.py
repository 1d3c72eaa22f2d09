"""The tokens that a model wrote, as a turn."""

from dataclasses import replace

from interp.chat.record import Message, Trajectory
from interp.chat.replies import OPENER
from interp.chat.syntaxes.markers import open_tag
from interp.models.prompts.rendering import Rendered, continuation, decode_text
from interp.models.prompts.template import PLAIN_STOP, ChatFormat


def reply_from(chat: ChatFormat, tokens: list[int], stops: set[int], finished: bool) -> Message:
    if tokens[-1] in stops:
        tokens = tokens[:-1]
    text = decode_text(chat, tokens)
    if chat.is_plain and PLAIN_STOP in text:
        # A base model went on to write the user's next turn. A token may straddle either edge.
        text = text.partition(PLAIN_STOP)[0].rstrip("\n")
        while len(decode_text(chat, tokens)) > len(text):
            tokens = tokens[:-1]
    return {
        "role": "assistant",
        "content": text,
        "finish_reason": "stop" if finished else "length",
        "token_ids": tokens,
    }


def with_opener(reply: Message, prompt: Rendered) -> Message:
    """The reply, with the reasoning tag that the template opened for it, if it opened one."""
    tag = open_tag(prompt.text.removesuffix(prompt.run.prefill if prompt.run else ""))
    return {**reply, OPENER: tag} if tag else reply


def as_own_words(chat: ChatFormat, run: Trajectory, keep: str = "") -> Trajectory:
    """With its prefill moved into the reply, where labels read it; but for the start `keep`."""
    reply, moved = run.messages[-1], run.prefill.removeprefix(keep)
    ids = continuation(chat, keep or "\n", moved)[0].tolist() + reply["token_ids"]
    reply = {**reply, "content": moved + reply["content"], "token_ids": ids}
    meta = {key: value for key, value in run.meta.items() if key != "prefill"}
    meta |= {"prefill": keep} if keep else {}
    return replace(run, messages=[*run.messages[:-1], reply], meta=meta)

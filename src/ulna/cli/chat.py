import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions
from ulna.core import InputError

if TYPE_CHECKING:
    from ulna.tools.generate.folder import Message


def chat(
    model: Annotated[str, Argument(metavar="MODEL", help="A language model's folder, or hf://OWNER/NAME.")],
    options: LoadOptions,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Answer just this, and end.")] = None,
    tokens: Annotated[int | None, Option(min=1, help="The most tokens in one answer.")] = None,
    temperature: Annotated[
        float, Option(min=0, help="How random the answer is. 0 always takes the best token.")
    ] = 0.7,
    top_p: Annotated[
        float, Option(help="Draw among the best tokens, up to this share of the chances.")
    ] = 0.9,
    seed: Annotated[int | None, Option(min=0, help="Makes the draws repeat.")] = None,
    json: Json = False,
) -> None:
    """Talk with a language model.

    Each line is a turn. Ctrl-C stops an answer, /new starts over, and Ctrl-D ends the conversation.
    """
    from ulna.tools.generate import Generator  # It needs packages that the other commands' help does not.

    with Generator(model, **options) as generator:
        stream = partial(generator.stream, tokens=tokens, temperature=temperature, top_p=top_p, seed=seed)

        def answer(asked: "str | list[Message]") -> str:
            text = _received(stream(asked), shown=not json)
            if json:
                terminal.show_json({"text": text, **asdict(generator.speed)})
            return text

        if prompt is None:
            _converse(answer)
        else:
            answer(prompt)


def _received(pieces: Iterator[str], shown: bool) -> str:
    """All of an answer, or what came before Ctrl-C."""
    text = ""
    try:
        with suppress(KeyboardInterrupt):
            for piece in pieces:
                text += piece
                if shown:
                    terminal.show_piece(piece)
    finally:
        if shown:
            terminal.show()
    return text


def _converse(answer: Callable[["list[Message]"], str]) -> None:
    messages: list[Message] = []
    with suppress(EOFError):
        while True:
            line = input("> " * sys.stdin.isatty()).strip()
            if line == "/new":
                messages = []
            elif line:
                asked = [*messages, {"role": "user", "content": line}]
                try:
                    messages = [*asked, {"role": "assistant", "content": answer(asked)}]
                except InputError as error:
                    if not sys.stdin.isatty():
                        raise
                    terminal.note(f"error: {error}\nThat turn is left out. /new starts over.")

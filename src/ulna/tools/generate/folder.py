"""What a language model's folder says: which file is the model, its tokens, and how a conversation is written."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ulna.core import Error, InputError, ModelError
from ulna.core.files import HUB_SCHEME
from ulna.store import hub

try:
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer
except ImportError as error:
    raise Error(f"language models need more packages ({error}): pip install 'ulna[chat]'") from None

Message = Mapping[str, str]
_MODELS = ("model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx", "onnx/decoder_model_merged.onnx")
_SETTINGS = ("*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.jinja")


class Folder:
    """`model` is the folder, a model's file in it or in its `onnx` folder, or the address of either on the Hub."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.name, given = os.fspath(model), Path(model)
        is_remote = self.name.startswith(HUB_SCHEME)
        if given.suffix in (".onnx", ".ulna"):
            inner = "onnx/" * (given.parent.name == "onnx") + given.name
            self.name, files = self.name[: -len(inner)].rstrip("/") or ".", [inner]
        else:
            files = []
        self._path = hub.fetch_folder(self.name, _SETTINGS) if is_remote else Path(self.name)
        if not self._path.is_dir():
            raise ModelError(f"{self.name} is no folder; give that of a language model, or hf://OWNER/NAME")
        self.tokenizer = self._read_tokenizer()
        genai = self._settings("genai_config.json").get("model", {})
        config, words = self._settings("config.json"), self._settings("tokenizer_config.json")
        decoder = genai.get("decoder", {})
        files = files or [
            *([Path(decoder["filename"]).name] if "filename" in decoder else _MODELS),
            "model.ulna",
        ]
        self.model = self._first_of(files, is_remote)
        sizes = (
            x.get(key)
            for x in (genai, config)
            for key in ("context_length", "max_position_embeddings", "n_positions")
        )
        self.context: int | None = next((x for x in sizes if isinstance(x, int)), None)
        self._special = {
            name: x.get("content") if isinstance(x, dict) else x
            for name, x in (self._settings("special_tokens_map.json") | words).items()
            if name.endswith("_token") and isinstance(x, str | dict)
        }
        ends = [x.get("eos_token_id") for x in (genai, config, self._settings("generation_config.json"))]
        ends.append(self.tokenizer.token_to_id(self._special.get("eos_token") or ""))
        self.end_tokens = {
            x for end in ends for x in (end if isinstance(end, list) else [end]) if isinstance(x, int)
        }
        self.template = self._read("chat_template.jinja") or _default(words.get("chat_template"))

    def _first_of(self, files: Sequence[str], is_remote: bool) -> Path:
        for file in files:
            folder = hub.fetch_folder(self.name, [f"{file}*"]) if is_remote else self._path
            if (folder / file).is_file():
                return folder / file
        raise ModelError(f"{self.name} has no {' or '.join(files)}; give the path of the model's own file")

    def _read(self, file: str) -> str | None:
        try:
            return (self._path / file).read_text("utf-8-sig")
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise ModelError(f"cannot read {file} of {self.name}: {error}") from None

    def _settings(self, file: str) -> dict[str, Any]:
        try:
            return {**json.loads(self._read(file) or "{}")}
        except (TypeError, ValueError) as error:
            raise ModelError(f"{file} of {self.name} is not a table in JSON: {error}") from None

    def _read_tokenizer(self) -> Any:
        if not (table := self._settings("tokenizer.json")):
            raise ModelError(f"{self.name} has no tokenizer.json; copy it from the model that was exported")
        try:
            tokenizer = Tokenizer.from_str(json.dumps(table | {"padding": None, "truncation": None}))
            # From version 1 of the library, only a compiled one encodes and decodes.
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The library raises no narrower kind.
            raise ModelError(f"tokenizer.json of {self.name} is not understood: {error}") from None

    def tokens(self, prompt: str | Sequence[Message]) -> list[int]:
        """Text is a user's message, or for a model with no chat template, the start of what it is to continue."""
        is_plain = isinstance(prompt, str) and not self.template
        if not isinstance(prompt, str):
            prompt = self._written(prompt)
        elif self.template:
            prompt = self._written([{"role": "user", "content": prompt}])
        if re.search("[\ud800-\udfff]", prompt):
            raise InputError("the prompt has bytes that are no text; give it in UTF-8")
        return list(self.tokenizer.encode(prompt, add_special_tokens=is_plain).ids)

    def _written(self, messages: Sequence[Message]) -> str:
        """A template is a stranger's program, so it runs in a sandbox."""
        if not self.template:
            raise InputError(f"{self.name} has no chat template, so it only continues text; give it a prompt")
        if not isinstance(messages, Sequence) or not all(
            isinstance(x, Mapping) and "role" in x for x in messages
        ):
            raise InputError(
                "a prompt is text, or a list of messages like {'role': 'user', 'content': 'Hello'}"
            )
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, **style: json.dumps(x, **{"ensure_ascii": False} | style)
        functions = {"raise_exception": _refuse, "strftime_now": time.strftime}
        # These tags only mark the assistant's text, for training.
        text = re.sub(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})", r"\1with", self.template)
        try:
            template = sandbox.from_string(text, functions)
            return template.render(self._special, messages=messages, add_generation_prompt=True)
        except InputError:
            raise
        except Exception as error:  # A template can raise whatever its expressions do.
            raise ModelError(f"the chat template of {self.name} failed: {error}") from None


def _default(templates: Any) -> str | None:
    """A model may have several templates, each with a name."""
    if isinstance(templates, list):
        return next((x.get("template") for x in templates if x.get("name") == "default"), None)
    return templates


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {reason}")

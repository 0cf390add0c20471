"""`Generator` and `ulna chat`, on a tiny decoder whose words are numbers."""

import io
import json
import shutil

import numpy as np
import pytest

import ulna
from tests.decoders import WORDS, decoder, parsed, whole_logits
from tests.models import DIGITS
from ulna.tools.generate import Generator
from ulna.tools.generate.generator import _Spelling, sample

TEMPLATE = (
    "{% for x in messages %}{{ bos_token }} {{ x.content }} {% endfor %}{{ 'w2' * add_generation_prompt }}"
)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "always", "split": True},
    "decoder": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "always", "split": True},
    "model": {"type": "WordLevel", "unk_token": "_w0", "vocab": {f"_w{x}": x for x in range(WORDS)}},
}


def export(folder, fused=False, template=TEMPLATE, context=300, ends=()):
    """As ONNX Runtime GenAI lays it out if it is `fused`, and else as Optimum does."""
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    (folder / ("tiny.onnx" if fused else "onnx/model.onnx")).write_bytes(decoder(fused))
    settings = {"tokenizer.json": TOKENIZER}
    settings["tokenizer_config.json"] = {"bos_token": {"content": "w1"}, "chat_template": template}
    if fused:
        model = {"context_length": context, "eos_token_id": ends, "decoder": {"filename": "tiny.onnx"}}
        settings["genai_config.json"] = {"model": model}
    else:
        settings["config.json"] = {"max_position_embeddings": context}
        settings["generation_config.json"] = {"eos_token_id": ends}
    for name, table in settings.items():
        (folder / name).write_text(json.dumps(table))
    return folder


def load(folder, **settings):
    return Generator(export(folder, **settings), backends=["cpu"], threads=1)


def best(tokens, count, fused=False):
    """ONNX Runtime's likeliest continuation."""
    for _ in range(count):
        tokens = [*tokens, int(whole_logits(fused, [tokens])[0, -1].argmax())]
    return tokens[-count:]


def words(tokens):
    return " ".join(f"w{x}" for x in tokens)


def answer(generator, prompt, tokens=4):
    return "".join(generator.stream(prompt, tokens=tokens, temperature=0))


@pytest.mark.parametrize("fused", [True, False])
def test_a_long_prompt_and_the_turns_after_it(tmp_path, fused):
    generator, asked = load(tmp_path, fused=fused), [x * x % WORDS for x in range(200)]
    said = best([1, *asked, 2], 4, fused)
    assert answer(generator, words(asked)) == words(said)
    assert (generator.speed.prompt_tokens, generator.speed.tokens) == (202, 4)
    messages = [{"role": "user", "content": words([*asked, 2, *said])}, {"role": "user", "content": "w9"}]
    assert answer(generator, messages) == words(best([1, *asked, 2, *said, 1, 9, 2], 4, fused))
    assert generator.speed.prompt_tokens == 4
    assert answer(generator, words([*asked[:50], 7])) == words(best([1, *asked[:50], 7, 2], 4, fused))
    assert generator.speed.prompt_tokens == 2


def test_a_model_with_no_template_continues_until_an_end_token(tmp_path):
    said = best([5, 6], 6)
    generator = load(tmp_path, template=None, ends=[said[3]])
    assert answer(generator, "w5 w6", None) == " " + words(said[: said.index(said[3])])
    with pytest.raises(ulna.InputError, match="no chat template"):
        answer(generator, [{"role": "user", "content": "w5"}])


@pytest.mark.parametrize("has_run", [False, True])
def test_an_interrupted_answer_leaves_the_conversation_usable(tmp_path, monkeypatch, has_run):
    generator, run = load(tmp_path), ulna.Network.run
    pieces = generator.stream("w5", temperature=0)
    next(pieces)

    def interrupted(*arguments):
        if has_run:
            run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ulna.Network, "run", interrupted)
        next(pieces)
    assert answer(generator, "w5 w2 w8") == words(best([1, 5, 2, 8, 2], 4))
    assert generator.speed.prompt_tokens <= 2


def test_a_conversation_that_outgrows_the_context(tmp_path):
    generator = load(tmp_path, context=6)
    for prompt in "w5", "w5 w5 w5 w5 w5":
        with pytest.raises(ulna.InputError, match="has 7 tokens, and the model's context holds 6"):
            answer(generator, prompt, None)
    assert answer(generator, "w5") == words(best([1, 5, 2], 4))


def test_draws_follow_the_chances_within_top_p():
    rng, logits = np.random.default_rng(0), np.log(np.float32([0.05, 0.5, 0.15, 0.3]))

    def shares(temperature, top_p):
        return np.bincount([sample(rng, temperature, top_p, logits) for _ in range(2000)], minlength=4) / 2000

    np.testing.assert_allclose(shares(1, 1), [0.05, 0.5, 0.15, 0.3], atol=0.03)
    np.testing.assert_allclose(shares(0.5, 0.9), np.array([0, 25, 0, 9]) / 34, rtol=0.1)
    assert shares(1e-300, 1).tolist() == [0, 1, 0, 0]


def test_a_character_of_several_tokens_comes_whole():
    spelling = _Spelling(lambda tokens: bytes(tokens).decode(errors="replace"), [])
    assert list(map(spelling.add, "a€b".encode())) == ["a", "", "", "€", "b"]


def test_the_command(tmp_path, command, monkeypatch):
    flags = export(tmp_path) / "onnx/model.onnx", "--backends", "cpu", "--threads", 1, "--tokens", 3
    report = json.loads(command("chat", *flags, "--prompt", "w5", "--temperature", 0, "--json").out)
    first = best([1, 5, 2], 3)
    assert (report["text"], report["tokens"]) == (words(first), 3)
    assert report["tokens_per_second"] > 0 < report["prompt_tokens_per_second"]
    monkeypatch.setattr("sys.stdin", io.StringIO("w5\n\nw6\n/new\nw5\n"))
    second = best([1, 5, 1, *first, 1, 6, 2], 3)
    assert command("chat", *flags, "--temperature", 0).out.splitlines() == list(
        map(words, [first, second, first])
    )
    drawn = [
        command("chat", *flags, "--prompt", "w5", "--temperature", 50, "--seed", x).out for x in (1, 1, 2)
    ]
    assert drawn[0] == drawn[1] != drawn[2]


def test_a_folder_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    export(tmp_path / "models--owner--name/snapshots" / (commit := "c" * 40))
    for address in f"hf://owner/name@{commit}", f"hf://owner/name@{commit}/onnx/model.onnx":
        assert answer(Generator(address, backends=["cpu"], threads=1), "w5") == words(best([1, 5, 2], 4))
    with pytest.raises(ulna.ModelError, match="cannot fetch hf://owner/other"):
        Generator("hf://owner/other")


SOUND = """sound (float[1, 4] features, float[1, p, 4] "past_key_values.0") => (float[1, q, 4] "present.0", logits) {
    "present.0" = Concat <axis = 1> ("past_key_values.0", "past_key_values.0")
    logits = Neg (features)
}"""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "is no folder"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (
            lambda folder: (folder / "tokenizer.json").write_text('{"model": 1}'),
            "tokenizer.json .* not understood",
        ),
        (lambda folder: (folder / "config.json").write_text("[1"), "config.json .* not a table"),
        (lambda folder: (folder / "onnx/model.onnx").unlink(), "has no model.onnx"),
        (
            lambda folder: shutil.copy(DIGITS, folder / "model.onnx"),
            "no decoder .* no inputs past_key_values",
        ),
        (
            lambda folder: (folder / "model.onnx").write_bytes(parsed(SOUND)),
            "no decoder of text: it has no input_ids",
        ),
    ],
)
def test_a_folder_that_lacks_something(tmp_path, spoil, message):
    spoil(export(tmp_path))
    with pytest.raises(ulna.ModelError, match=message):
        Generator(tmp_path, backends=["cpu"])


@pytest.mark.parametrize(
    ("template", "arguments", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", {}, "template .* failed: .* unsafe"),
        ("{{ raise_exception('roles must alternate') }}", {}, "refuses these messages: roles must alternate"),
        ("{% generation %}{%- endgeneration %}", {}, "the prompt is empty"),
        (TEMPLATE, {"prompt": ["w5"]}, "a list of messages"),
        (TEMPLATE, {"prompt": "\udcff"}, "UTF-8"),
        (TEMPLATE, {"top_p": 0}, "top_p is 0"),
        (TEMPLATE, {"tokens": 0}, "tokens is 0"),
    ],
)
def test_a_bad_template_or_prompt(tmp_path, template, arguments, message):
    with pytest.raises(ulna.Error, match=message):
        load(tmp_path, template=template).stream(**{"prompt": "w5"} | arguments)

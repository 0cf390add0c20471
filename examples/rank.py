"""Ranks sentences by how near their meaning is to a query's, with MiniLM from the Hugging Face Hub.

pip install huggingface_hub
python examples/rank.py "How do I bake bread?" "The train leaves at noon." "Knead the dough and let it rise."
"""

import argparse
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import ulna

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL = f"hf://{REPOSITORY}/onnx/model.onnx"
MOST_TOKENS = 256


def word_pieces(sentence: str, vocabulary: dict[str, int]) -> Iterator[str]:
    """BERT's tokens: each word in lower case, cut into the longest pieces that the vocabulary has."""
    plain = "".join(x for x in unicodedata.normalize("NFD", sentence.lower()) if not unicodedata.combining(x))
    for word in re.findall(r"[^\W_]+|\S", plain):
        while word != "##":
            prefixes = (word[:end] for end in range(len(word), 2 * word.startswith("##"), -1))
            piece = next((prefix for prefix in prefixes if prefix in vocabulary), None)
            yield piece or "[UNK]"
            word = "##" + word[len(piece or word) :]


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    rows = [["[CLS]", *[*word_pieces(text, vocabulary)][: MOST_TOKENS - 2], "[SEP]"] for text in sentences]
    length = max(map(len, rows))
    ids = np.int64([[vocabulary[token] for token in row + ["[PAD]"] * (length - len(row))] for row in rows])
    return {
        "input_ids": ids,
        "attention_mask": np.int64(ids != vocabulary["[PAD]"]),
        "token_type_ids": 0 * ids,
    }


def embed(network: ulna.Network, sentences: list[str]) -> np.ndarray:
    """For each sentence, the mean of its tokens' vectors, scaled to a length of 1."""
    feed = tokenize(sentences)
    sums = (network.run(feed)["last_hidden_state"] * feed["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    given = parser.parse_args(arguments)

    with ulna.load(MODEL) as network:
        query, *vectors = embed(network, [given.query, *given.sentences])
    for similarity, sentence in sorted(
        zip(np.dot(vectors, query), given.sentences, strict=True), reverse=True
    ):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()

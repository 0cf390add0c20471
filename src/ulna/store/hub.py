"""Models on the Hugging Face Hub."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ulna.core import ModelError, require
from ulna.core.files import Config, ModelFile
from ulna.core.folders import hub_revision
from ulna.core.forks import wait_ahead_of


def _parsed(address: str, form: str) -> Any:
    try:
        wait_ahead_of("logging", "concurrent.futures.thread", "filelock")
        from huggingface_hub import parse_hf_uri
    except ImportError:
        raise ModelError(
            f"fetching {address} needs a recent huggingface_hub: pip install --upgrade huggingface_hub"
        ) from None
    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise ModelError(f"{address} is no address on the Hub; {form}. {error}") from None
    require(uri.is_repo, f"{address} is in a bucket; download the model, and give its path")
    return uri


def fetch_folder(address: str, patterns: Sequence[str]) -> Path:
    """The local copy of a repository, or of a folder in it. Only the files that fit a pattern are fetched."""
    uri = _parsed(address, "it needs to be like hf://OWNER/NAME")
    from huggingface_hub import snapshot_download

    wanted = [posixpath.join(uri.path_in_repo, pattern) for pattern in patterns]
    try:
        root = snapshot_download(uri.id, repo_type=uri.type, revision=uri.revision, allow_patterns=wanted)
    except Exception as error:  # It passes on those of whichever HTTP library its version uses.
        raise ModelError(f"cannot fetch {address}: {' '.join(str(error).split())}") from None
    return Path(root, uri.path_in_repo)


class HubFile(ModelFile):
    """hf://[TYPE/]OWNER/NAME[@REVISION]/FILE. `huggingface_hub` parses the address, and its cache keeps the file."""

    def __init__(self, address: str) -> None:
        form = "it needs to be like hf://OWNER/NAME/model.onnx"
        uri = _parsed(address, form)
        require(uri.path_in_repo, f"{address} names no file; {form}")
        self._kind, self._repository, self._revision = uri.type, uri.id, uri.revision
        self._file = uri.path_in_repo
        path = self._fetch(self._file, address)
        # A branch may move on, and the weights must be those of the model's own commit.
        if revision := hub_revision(path):
            self._revision = revision.name
        super().__init__(path)
        self.name = address

    def fetch_companion(self, location: str) -> None:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(self._file), location))
        self._fetch(file, f"{location!r}, which {self.name} keeps data in")

    def config(self) -> Config | None:
        """The preprocessor's config, fetched on first use. That gives the same file, since a commit never changes."""
        for location in self._config_paths():
            if self._config is None:
                with suppress(ModelError):  # Most repositories have none.
                    self.fetch_companion(location)
                self._config = self._read_config()
        return self._config

    def _fetch(self, file: str, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(
                hf_hub_download(self._repository, file, repo_type=self._kind, revision=self._revision)
            )
        except Exception as error:  # It passes on those of whichever HTTP library its version uses.
            reason = " ".join(str(error).split())
            raise ModelError(f"cannot fetch {name}: {reason}") from None

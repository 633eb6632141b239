"""Fetching a safetensors file from the Hugging Face Hub, into its client's own cache."""

import re
from pathlib import Path

from ..graph.errors import NetcError, extra

PREFIX = "hf:"
_NAME = re.compile(
    r"hf:(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?"
    r"(?:/(?P<file>(?:\w[\w.-]*/)*\w[\w.-]*\.safetensors))?",
    re.ASCII,
)


def model_of(name: str) -> str:
    """hf:ORG/NAME, without the revision and the file."""
    return "/".join(name.partition("@")[0].split("/")[:2])


def download(name: str) -> Path:
    """`name` is hf:ORG/NAME, and then optionally @REVISION and /FILE.safetensors."""
    if not (parts := _NAME.fullmatch(name)):
        raise NetcError(f"{name} should be like hf:ORG/NAME, or hf:ORG/NAME@REV/FILE.safetensors")
    with extra("hub", name):
        from huggingface_hub import hf_hub_download  # pyright: ignore[reportUnknownVariableType]

    file = parts["file"] or "model.safetensors"
    try:
        return Path(hf_hub_download(parts["repo"], file, revision=parts["revision"]))
    except Exception as error:  # the client's errors, and its HTTP library's, share no other base
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Unavailable(f"can't get {file} of {name}: {reason}") from error


class Unavailable(NetcError):
    """The Hub can't be reached, or doesn't give this file."""

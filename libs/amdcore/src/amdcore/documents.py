"""Reads a YAML or JSON file that a person wrote.

Every scalar stays text, and its reader decides what it means. YAML's own guessing would turn the
address 0000:05:00.0 into a number and `no` into false.
"""

import codecs
import difflib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from amdcore.errors import BadInput

Document: TypeAlias = "dict[str, Document] | list[Document] | str | None"
SIZE_LIMIT = 1 << 20
# Text pasted from a web page has no-break spaces in its indentation and after its keys.
_LAYOUT = re.compile(r"""^[ \xa0-]*(?:["']?\w[\w./-]*["']?:[ \xa0]*)?""", re.MULTILINE)
_NODE_LIMIT = 100_000  # counted with aliases expanded


def load(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    return parse(content, str(path))


def parse(content: bytes, source: str) -> Document:
    if len(content) > SIZE_LIMIT:
        raise BadInput(f"{source}: larger than the limit of {SIZE_LIMIT >> 20} MiB")
    text = _LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), _decode(content, source))
    try:
        try:
            # Not left to YAML, which refuses the tabs that JSON is often indented with.
            value = json.loads(text, object_pairs_hook=_unique, parse_int=str, parse_float=str)
            return _plain(value)
        except json.JSONDecodeError as error:
            return _parse_yaml(text, error)
    except RecursionError:
        raise BadInput(f"{source}: nested too deeply") from None
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """The message for a name that is not valid, with the nearest that is."""
    nearest = difflib.get_close_matches(name[:100], list(valid), n=1, cutoff=0)
    return f"unknown {kind} {name[:100]!r}" + "".join(f"; did you mean {n!r}?" for n in nearest)


def mapping(value: Document, where: str, keys: Iterable[str] | None = None) -> dict[str, Document]:
    """`value` as a mapping that has no key but those given."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise BadInput(f"{where}: expected `key: value` pairs")
    valid = None if keys is None else list(keys)
    for key in value:
        if valid is not None and key not in valid:
            raise BadInput(f"{where}: {unknown('key', key, valid)}")
    return value


def _decode(content: bytes, source: str) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}: line {line} is not UTF-8; save the file as UTF-8") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise BadInput(f"key {key!r} appears twice")
        found[key] = value
    return found


def _plain(value: Any) -> Document:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str) else str(value).lower()


def _parse_yaml(text: str, as_json: json.JSONDecodeError) -> Document:
    import yaml  # here, since a service that is given no file need not pay for it

    budget = _NODE_LIMIT

    def build(node: yaml.Node) -> Document:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise BadInput(f"more than {_NODE_LIMIT} values")
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else str(node.value)
        merged: dict[str, Document] = {}
        own: dict[str, Document] = {}
        for key, item in node.value:
            place = f"line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{place}: a key must be text")
            if key.value in own:
                raise BadInput(f"{place}: key {key.value!r} appears twice")
            value = build(item)
            if key.tag.endswith(":merge"):
                for part in value if isinstance(value, list) else [value]:
                    merged = mapping(part, place) | merged
            else:
                own[key.value] = value
        return merged | own

    try:
        documents = [build(node) for node in yaml.compose_all(text, yaml.SafeLoader)]
    except yaml.YAMLError as error:
        raise BadInput(_explain(text, error, as_json)) from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise BadInput("holds several YAML documents; expected one")
    return documents[0] if documents else None


def _explain(text: str, as_yaml: Exception, as_json: json.JSONDecodeError) -> str:
    if comment := re.search(r"^[ \t]*(//|/\*)", text, re.MULTILINE):
        line = text.count("\n", 0, comment.start()) + 1
        return f"line {line}: a comment must start with #, not {comment[1]}"
    if text.lstrip().startswith("{"):
        return f"line {as_json.lineno}: {as_json.msg}"
    if mark := getattr(as_yaml, "problem_mark", None):
        tab = text[mark.index : mark.index + 1] == "\t"
        problem = "YAML needs spaces, not a tab" if tab else getattr(as_yaml, "problem", "")
        return f"line {mark.line + 1}: {problem}"
    return " ".join(str(as_yaml).split())

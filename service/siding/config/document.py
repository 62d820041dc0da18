"""Reads the YAML file into maps, lists and text, and notes the line of every key.

Scalars stay as they were typed, so `007` and `no` reach the models unchanged and the key's type decides
what they mean.
"""

import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from siding.config.files import read_text
from siding.config.mistakes import Key, Mistake, Origins
from siding.config.references import expand
from siding.core.errors import SetupError

MAX_VALUES = 100_000
MAX_DEPTH = 20
_STANDARD_TAG = "tag:yaml.org,2002:"


class Document:
    def __init__(self, path: Path) -> None:
        self.origins = Origins(str(path))
        self.mistakes: list[Mistake] = []
        self._path = path
        self._values = 0
        root = self._compose()
        if not isinstance(root, MappingNode):
            found = "is empty" if root is None else "is not a YAML map"
            raise SetupError(f"{path}: the file {found}; it needs the keys kafka and routes")
        self.data: dict[str, Any] = self._convert(root, ())

    def _compose(self) -> Any:
        try:
            # The parser's warnings quote whole lines of the file.
            with warnings.catch_warnings(action="ignore"):
                yaml = YAML(typ="safe", pure=True)
                yaml.max_depth = MAX_DEPTH
                return yaml.compose(read_text(self._path))
        except MaxDepthExceededError:
            raise SetupError(f"{self._path}: the file has more than {MAX_DEPTH} levels") from None
        except MarkedYAMLError as error:
            raise SetupError(f"{self._path}:{_syntax_problem(error)}") from None
        except YAMLError:
            raise SetupError(f"{self._path}: not YAML: the file holds a control character") from None
        except (ValueError, OverflowError) as error:
            raise SetupError(f"{self._path}: cannot read the file: {error}") from None

    def _convert(self, node: Node, key: Key) -> Any:
        self._count(len(key))
        if not str(node.tag).startswith(_STANDARD_TAG):
            self.mistakes.append(Mistake(key, "YAML reads a leading ! as a tag: quote the value"))
        if isinstance(node, ScalarNode):
            return self._scalar(node, key)
        if isinstance(node, SequenceNode):
            return [self._child(item, item, (*key, index)) for index, item in enumerate(node.value)]
        return {
            name: self._child(label, value, (*key, name))
            for name, (label, value) in self._entries(node, key, len(key)).items()
            if key or not name.startswith("x-")
        }

    def _scalar(self, node: ScalarNode, key: Key) -> Any:
        if node.tag == _STANDARD_TAG + "null":
            # Null switches these sections off; lines that are merely missing under them must not.
            return {} if not node.value and key[-1] in ("handler", "schema") else None
        if not node.style and re.search(r"^\xa0|:\xa0", node.value):
            self.mistakes.append(
                Mistake(key, "holds a no-break space, as text from a web page may: retype it")
            )
        return self._expand(node.value, key)

    def _child(self, label: Node, value: Node, key: Key) -> Any:
        self.origins.lines[key] = _line(label)
        return self._convert(value, key)

    def _entries(self, node: Node, key: Key, depth: int) -> dict[str, tuple[Node, Node]]:
        """A map's entries, with those that `<<` merges into it."""
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        self._count(depth)
        for label, value in node.value:
            self._count(depth)
            if not isinstance(label, ScalarNode):
                raise self._refuse(label, "a key must be text; quote a value that starts with {")
            if label.tag == _STANDARD_TAG + "merge":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(other, MappingNode):
                        raise self._refuse(label, "<< takes a map or a list of maps, as in <<: *name")
                    merged = self._entries(other, key, depth + 1) | merged
                continue
            if label.value in own:
                problem = f"is set twice, on lines {_line(own[label.value][0])} and {_line(label)}: keep one"
                self.mistakes.append(Mistake((*key, label.value), problem))
            own[label.value] = label, value
        return merged | own

    def _count(self, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES} keys and values or {MAX_DEPTH} levels"
            raise SetupError(f"{self._path}: with its aliases expanded, the file has more than {limits}")

    def _refuse(self, node: Node, problem: str) -> SetupError:
        return SetupError(f"{self._path}:{_line(node)}: {problem}")

    def _expand(self, text: str, key: Key) -> Any:
        try:
            return expand(text, self._path.parent, self.origins.secrets)
        except ValueError as error:
            self.mistakes.append(Mistake(key, str(error)))
            # No key takes this, so no later check works on a value that is not known.
            return ...


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _syntax_problem(error: MarkedYAMLError) -> str:
    """The parser's own message shows the line, and quotes words from it; either may be a secret."""
    mark = error.problem_mark or error.context_mark
    problem = re.sub(r"""(alias|handle) ['"].*""", r"\1", error.problem or "")
    if "'\\t'" in problem:
        hint = "indent with spaces, not tabs"
    else:
        hint = "check the indentation, and quote values that hold ${...}, {...}, ': ' or a leading symbol"
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context} from line {error.context_mark.line + 1})"
    return f"{mark.line + 1}: not YAML: {problem}{context}; {hint}"

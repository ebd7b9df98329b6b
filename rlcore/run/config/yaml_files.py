"""YAML 1.2, in which `no` is text, `1e-3` is a number, and a repeated key is an error."""

import codecs
import io
import re
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.representer import SafeRepresenter

from rlcore.data import limits
from rlcore.errors import ConfigError

_MOST_VALUES = 200_000
_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")


class _Constructor(SafeConstructor):
    def integer_or_code(self, node: Any) -> Any:
        digits = node.value
        return digits if len(digits) > 1 and digits[0] == "0" and digits.isdigit() else self.construct_yaml_int(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.integer_or_code)  # 007 is a label, not 7


class _Representer(SafeRepresenter):
    def text(self, text: str) -> Any:
        """Only double quotes keep every character, so all but the plainest text gets them."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else '"')


_Representer.add_representer(str, _Representer.text)


def parse_yaml(text: str, where: str) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        loaded = reader.load(text)
        _count_values(loaded, [_MOST_VALUES], where)
    except DuplicateKeyError as error:
        line = error.problem_mark.line + 1
        raise ConfigError(
            f"{where}, line {line}: {str(error.problem).split(' with value')[0]}. Keep one of them."
        ) from None
    except (YAMLError, ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        hint = " Indent with spaces, not tabs." if "\\t" in str(error) else ""
        hint += ' Put a name that begins with * in quotes, as in "*_count".' if "alias" in str(error) else ""
        raise ConfigError(
            f"{where} is not valid YAML:{hint}\n{str(error).replace('<unicode string>', where)}"
        ) from None
    except RecursionError:
        raise ConfigError(f"{where} is nested too deeply, or refers to itself.") from None
    return loaded


def _count_values(value: Any, budget: list[int], where: str) -> None:
    """Aliases let a short file stand for an enormous one."""
    budget[0] -= 1
    if budget[0] < 0:
        raise ConfigError(f"{where} holds more than {_MOST_VALUES:,} values, which is the limit.")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _count_values(item, budget, where)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    if len(data) > limits.CONFIG_BYTES:
        raise ConfigError(f"{path} is larger than {limits.CONFIG_BYTES:,} bytes, the limit for a config.")
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Is it the config? If so, save it as UTF-8.") from None
    loaded = parse_yaml(text, str(path))
    if not isinstance(loaded, dict):
        raise ConfigError(f"{path} must hold keys and values, beginning with a data: section.")
    return loaded


def to_yaml(value: Any) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.Representer = _Representer
    writer.default_flow_style = None
    writer.width = sys.maxsize  # a key that is wrapped cannot be read again
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(value, text)
    return text.getvalue()

"""The config while it is being drafted: what was given, what is guessed, and what is asked."""

import json
import re
from collections.abc import Iterable, Mapping

from rlcore.data.config import Where
from rlcore.inspection.drafting.sample import RawRows

_KEYS = [
    *("format", "episode", "order", "group", "action", "reward", "propensity", "allowed_actions", "weight"),
    *("terminal", "truncated", "episode_end", "on_bad_rows", "features", "categorical"),
    *("next_features", "next_action", "next_allowed_actions", "split"),
]
_YAML_WORDS = ("true", "false", "null", "yes", "no", "on", "off")


class Sheet:
    def __init__(self, sample: RawRows) -> None:
        self.sample = sample
        self.guesses: list[str] = []
        self.questions: list[str] = []
        self.left_out = dict(sample.unreadable)  # of the features, and why
        self._roles: dict[str, list[str]] = {}
        self._lines: dict[str, list[str]] = {key: [] for key in (*_KEYS, "where")}

    def __getitem__(self, key: str) -> list[str]:
        """The columns that have this role so far."""
        return self._roles.get(key, [])

    def free(self) -> list[str]:
        taken = {name for columns in self._roles.values() for name in columns}
        return [name for name in self.sample.names if name not in taken]

    def reserve(self, key: str, columns: list[str]) -> None:
        """For a role whose line is written later, or is preset."""
        self._roles[key] = columns

    def settle(self, key: str, columns: list[str], reason: str | None = None, value: str | None = None) -> None:
        """With a reason it is a guess. The value is by default the columns themselves."""
        value = value or (quoted(columns[0]) if len(columns) == 1 else listed(columns))
        self._roles[key] = columns
        self._lines[key].append(f"{key}: {value}" + (f"  # GUESS: {reason}" if reason else ""))
        if reason:
            self.guesses.append(f"{key}: {value} ({reason})")

    def leave_open(self, key: str, question: str, value: str = "null") -> None:
        """The config is refused until this is answered."""
        self._lines[key].append(f"{key}: {value}  # ASK: {question}")
        self.questions.append(f"{key}: {question}")

    def suggest(self, key: str, value: str, question: str) -> None:
        """A line that holds once its comment sign is removed."""
        self._lines[key].append(f"# {key}: {value}  # ASK: {question}")
        self.questions.append(f"{key}: {value} ({question})")

    def ask(self, key: str, question: str) -> None:
        self._lines[key].append(f"# ASK: {question}")
        self.questions.append(f"{key}: {question}")

    def add(self, key: str, *lines: str) -> None:
        self._lines[key] += lines

    def evaluation_lines(self) -> list[str]:
        return self._lines["where"]

    def lines(self) -> list[str]:
        left_out = [f"#   {quoted(name)}: {' '.join(reason.split())}" for name, reason in self.left_out.items()]
        settings = [line for key in _KEYS for line in self._lines[key]]
        return [*settings, *(["# Left out of the features:"] if left_out else []), *left_out]


def quoted(text: str) -> str:
    """As YAML that reads back as this text, and stays on one line in a comment."""
    is_plain = re.fullmatch(r"[A-Za-z_/][\w/.-]*", text, re.ASCII) and text.lower() not in _YAML_WORDS
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def listed(names: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, names))}]"


def by_action(entries: Mapping[str, str]) -> str:
    """The values are YAML already."""
    keys = (label if re.fullmatch(r"0|[1-9][0-9]*", label) else quoted(label) for label in entries)
    return "{" + ", ".join(f"{key}: {value}" for key, value in zip(keys, entries.values(), strict=True)) + "}"


def as_where(where: Where) -> str:
    def spelt(value: str | None) -> str:
        is_plain = re.fullmatch(r"true|false|(0|[1-9][0-9]*)(\.[0-9]*[1-9])?", value or "")  # YAML reads it back alike
        return "null" if value is None else value if is_plain else quoted(value)

    return by_action({name: f"[{', '.join(map(spelt, wanted))}]" for name, wanted in where.items()})


def candidates(names: list[str], most: int = 8) -> str:
    """A sentence to end a question with."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return f" Candidates: {', '.join(map(quoted, names[:most]))}{more}" if names else ""

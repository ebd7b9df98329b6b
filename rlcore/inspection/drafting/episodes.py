"""How rows make up episodes: the id, the order and the ends."""

from itertools import permutations

import numpy as np

from rlcore.data import values
from rlcore.inspection.decisions import keeps_one_action
from rlcore.inspection.drafting import names
from rlcore.inspection.drafting.sample import RawRows
from rlcore.inspection.drafting.sheet import Sheet, candidates, quoted
from rlcore.inspection.variables import by_frequency

_FEWEST_EPISODES = 10  # below that, a column such as `device` names a kind of thing
_SHORTEST = 1.5  # rows in a mean episode
_MOST_TRIED = 20  # of the columns that no name speaks for, since each is read again


def draft_episodes(sheet: Sheet) -> None:
    for key, pattern in (("terminal", names.TERMINAL), ("truncated", names.TRUNCATED)):
        if found := list(filter(sheet.sample.is_flag, names.called(pattern, sheet.free()))):
            sheet.settle(key, found[:1], "by its name and values")
    if _always_ends(sheet):
        return
    if not sheet["episode"]:
        _draft_id(sheet)
    if not sheet["order"]:
        _draft_order(sheet)
    if sheet["episode"] and not sheet["terminal"]:
        _draft_leaving(sheet)
    if sheet["episode"] and not _is_flagged(sheet) and names.called(names.STAGE, sheet["order"]):
        sheet.settle(
            "episode_end", [], "a trial ends with its last stage; use truncated if people dropped out", "terminal"
        )
    elif sheet["episode"] and not _is_flagged(sheet):
        reason = (
            "no column marks an end; use terminal if last rows really end episodes, or replace this by inactive_after"
        )
        sheet.settle("episode_end", [], reason, "truncated")


def is_sequential(sheet: Sheet) -> bool:
    if sheet["episode"]:
        return _repeats(sheet.sample, sheet["episode"]) > 1
    return _is_flagged(sheet) and not _always_ends(sheet)


def _always_ends(sheet: Sheet) -> bool:
    return any(values.as_flags(sheet.sample[name]).all() for name in sheet["terminal"])


def _is_flagged(sheet: Sheet) -> bool:
    return bool(sheet["terminal"] or sheet["truncated"])


def _draft_id(sheet: Sheet) -> None:
    sample, free = sheet.sample, sheet.free()
    named = [name for name in names.called("|".join(names.EPISODE), free) if _is_recurring_id(sample, name)]
    found, reason = names.likeliest(names.EPISODE, named), "by its name and values"
    counters = [name for pattern in (names.STEP, names.CALENDAR) for name in names.called(pattern, free)]
    steps = sheet["order"][:1] or [name for name in counters if sample.is_whole(name) or sample.is_time(name)][:1]
    if len(found) != 1 and steps and _repeats(sample, steps) > 1:
        tried = found or [name for name in free if name not in steps and sample.is_label(name)][:_MOST_TRIED]
        if counted := [name for name in tried if _counts_within(sample, name, steps[0])]:
            found, reason = counted, f"{quoted(steps[0])} counts the rows of each of its values"

    if len(found) > 1:
        sheet.left_out |= dict.fromkeys(found, "it may be the episode's id")
        question = "whose rows make up one episode? Run init again with --episode COLUMN, or remove this line."
        sheet.leave_open("episode", question + candidates(found), "CHOOSE_A_COLUMN")
    elif not found:
        how = "the flags cut the rows into episodes" if _is_flagged(sheet) else "each row is a one-step episode"
        others = [name for name in names.called(names.ID, free) if _is_recurring_id(sample, name)]
        note = f"no episode id was found, so {how}. If there is one, give --episode COLUMN."
        if others:
            sheet.ask("episode", note + candidates(others))
        else:
            sheet.add("episode", f"# {note[0].upper()}{note[1:]}")
    elif not _is_flagged(sheet) and (sign := _why_only_a_group(sheet, found[0])):
        sheet.settle("group", found, f"{sign}, so each row is taken for an episode; if not, give it as --episode")
    else:
        sheet.settle("episode", found, reason)


def _why_only_a_group(sheet: Sheet, name: str) -> str | None:
    sample = sheet.sample
    is_counted = any(
        _repeats(sample, [name, step]) == 1 for step in names.called(names.STEP, [*sheet["order"], *sheet.free()])
    )
    if _repeats(sample, [name]) < _SHORTEST and _is_all_read(sample, name) and not is_counted:
        return "it seldom repeats"
    if sheet["action"] and keeps_one_action(sample.keys([name]), by_frequency(sample.keys(sheet["action"]))[1]):
        return "it fixes the action, as the unit that was randomised does"
    return None


def _is_recurring_id(sample: RawRows, name: str) -> bool:
    if sample.is_nested(name) or (values.is_number(sample[name].type) and not sample.is_whole(name)):
        return False
    is_plainly_an_id = names.is_called(name, f"{names.EPISODE[0]}|{names.SERIAL}")
    is_many = is_plainly_an_id or sample.distinct(name) >= _FEWEST_EPISODES
    return is_many and (_repeats(sample, [name]) > 1 or not _is_all_read(sample, name))


def _is_all_read(sample: RawRows, name: str) -> bool:
    return len(sample.head(name)) == sample.logs.rows


def _repeats(sample: RawRows, columns: list[str]) -> float:
    """The mean number of rows that agree in these columns."""
    keys = sample.head_keys(columns)
    return len(keys) / len(values.distinct(keys))


def _counts_within(sample: RawRows, name: str, step: str) -> bool:
    """Whether the rows of each value have consecutive steps."""
    ids, steps = sample.head_keys([name]), np.unique(_times(sample, step), return_inverse=True)[1]
    order = np.lexsort((steps, ids))
    gaps = np.diff(steps[order])[np.diff(ids[order]) == 0]
    return len(gaps) > len(ids) / 3 and (gaps == 1).mean() > 0.95


def _times(sample: RawRows, name: str) -> np.ndarray:
    column = sample.head(name)
    return np.full(len(column), np.nan) if sample.is_nested(name) else np.add(*values.as_times(column))


def _draft_order(sheet: Sheet) -> None:
    sample, free = sheet.sample, sheet.free()
    times = list(filter(sample.is_time, free))
    numbers = [name for name in free if values.is_number(sample[name].type)]
    named = [name for pattern in names.ORDER for name in names.called(pattern, [*times, *numbers])]
    likely = named + (times if len(times) == 1 and times[0] not in named else [])
    if not sheet["episode"] and not _is_flagged(sheet):  # a trial's `time` or `days` is more often an outcome
        if found := [name for name in likely if name in times]:
            sheet.settle("order", found[:1], "it holds times")
        elif found := [
            name for name in names.called(f"{names.DECISION_TIME}|date|ds|dt", numbers) if not sample.is_flag(name)
        ]:
            sheet.settle("order", found[:1], "by its name, it says when the decision was made")
        elif times:
            question = "does one of these say when the decision was made? If so, run init again with --order COLUMN."
            sheet.ask("order", question + candidates(times))
        return

    def has_no_ties(columns: list[str]) -> bool:
        return _repeats(sample, [*sheet["episode"], *columns]) < 1.02  # check names the rows that were logged twice

    # Of two columns, the one with the longer unit comes later among the names, and must sort first.
    choices = [[name] for name in likely] + [list(pair) for pair in permutations(likely[::-1], 2)]
    if order := next(filter(has_no_ties, choices), None):
        sheet.settle("order", order, "by its name and values" if order[0] in named else "it holds times")
        return
    others = [*times, *filter(sample.is_whole, numbers)][:_MOST_TRIED]
    others = [name for name in others if has_no_ties([name])]
    if others or sheet["episode"]:
        question = "are the rows of an episode in order? If not, run init again with --order COLUMN."
        sheet.ask("order", question + candidates(others))


def _draft_leaving(sheet: Sheet) -> None:
    """A flag such as `churned` ends an episode only if no row follows it. Otherwise it is an outcome."""
    sample = sheet.sample
    for name in filter(sample.is_flag, names.called(names.LEAVING, sheet.free())):
        ids = sample.head_keys(sheet["episode"])
        order = np.lexsort((*(_times(sample, name) for name in sheet["order"][::-1]), ids))
        is_last = np.append(np.diff(ids[order]) != 0, True)
        is_set = values.as_flags(sample.head(name))[order] == 1
        if (is_last & is_set).sum() >= 0.8 * is_set.sum():  # some customers do come back
            sheet.settle("terminal", [name], "by its name, and it is set in episodes' last rows")
            return

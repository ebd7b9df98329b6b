"""`fit`: from prepared logs to the policy to ship. It knows no folder; a recorder may keep what it is shown."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlcore.errors import DivergenceError, option
from rlcore.evaluation.result import Estimate
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy
from rlcore.progress import progress
from rlcore.run.fit.checkpoints import Checkpoint
from rlcore.run.fit.evaluators import Evaluators, Scoring
from rlcore.run.fit.fallback import Fallback, Spike, find_spike
from rlcore.run.fit.health import RUNAWAY_SHARE, impossible_share, limits_of_the_logs, training_faults
from rlcore.run.fit.length import Length
from rlcore.run.fit.monitor import Monitor, ValidationResult
from rlcore.run.fit.selection import Selector
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.signals import deferring_signals
from rlcore.run.fit.threads import threads, threads_for
from rlcore.training.trainer import Trainer
from rlcore.training.workers import deterministic

logger = logging.getLogger(__name__)

_LONGEST_STRETCH = 100  # steps between checks of the losses
Metrics = dict[str, np.ndarray]  # by tag, a value for each step of a stretch; NaN where a step logged none


class Recorder(Protocol):
    def record(
        self,
        step: int,
        metrics: Metrics,
        seconds: float,
        validated: ValidationResult | None,
        checkpoint: Callable[[], Checkpoint],
    ) -> None:
        """A stretch of steps that ended at `step`, and the result of any validation that followed."""

    def keep(self, checkpoint: Checkpoint) -> None: ...


@dataclass(frozen=True)
class Fit:
    policy: PolicyModel
    step: int  # whose weights the policy has
    validation_value: Estimate | None
    warnings: list[str]


def fit(
    setup: Setup,
    trainer: Trainer,
    recorder: Recorder | None = None,
    resumed: Checkpoint | None = None,
    evaluators: Evaluators | None = None,
) -> Fit | None:
    """Train to the run's end or until patience runs out, and pick the weights. Only the leading worker gets a Fit."""
    run, workers = setup.config.run, trainer.task.workers
    if resumed:
        trainer.load_state_dict(resumed.part("trainer."))
    validation = _Validation(setup, trainer, resumed, evaluators or {}) if workers.leads else None
    batches = setup.batches("train", trainer.steps_done, workers)
    length, out_of_patience = workers.from_leader(_plan(validation))
    first_step = trainer.steps_done
    with (
        threads(threads_for(trainer, run)),
        deterministic(trainer.task.device),
        deferring_signals() as stop,
        progress("Training", length, trainer.steps_done, shown=workers.leads) as advance,
    ):
        while trainer.steps_done < length and not out_of_patience:
            validate_every = run.validate_every or max(length // 10, 1)
            intervals = (run.log_every, run.checkpoint_every, validate_every, _LONGEST_STRETCH, max(length // 2, 1))
            end = min(length, *((trainer.steps_done // every + 1) * every for every in intervals))
            began, steps, rates = time.perf_counter(), [], []
            while trainer.steps_done < end:
                steps.append(trainer.step(next(batches), setup.rows_in_a_step))
                rates.append([float(group["lr"]) for group in trainer.optimizer.param_groups])
                if stop.signal and workers.count == 1:  # several workers must stop at the same step
                    break
            metrics = _collect(steps, trainer) | _rates_used(rates)
            step, seconds = trainer.steps_done, time.perf_counter() - began

            if workers.leads and recorder and step - len(steps) == first_step:
                _announce_duration(trainer, length, seconds / len(steps))
            validated = None
            if validation:
                validation.losses = np.append(validation.losses, metrics["train/loss"])
                validated = validation.validate() if step % validate_every == 0 or step == length else None
                validation.length.after_step()
            if recorder and validation:
                recorder.record(step, metrics, seconds, validated, validation.checkpoint)
            # Only the leader has a plan, so the sums over the workers are its own.
            news = torch.tensor([bool(stop.signal), *_plan(validation)], device=trainer.task.device)
            stopping, length, out_of_patience = workers.sum(news).tolist()
            is_due = stopping or out_of_patience or step % run.checkpoint_every == 0 or step == length
            if recorder and validation and is_due:
                recorder.keep(validation.checkpoint())
            advance(len(steps), f"loss {metrics['train/loss'].mean():.4g}", length)
            if stopping:
                logger.info("Stopped at step %s, with a checkpoint. Continue with %s.", f"{step:,}", option("resume"))
                stop.raise_it()
    if stop.signal:
        stop.raise_it()
    return validation.conclude() if validation else None


class _Validation:
    """The leader's side of a fit: validation on held-out rows, and the choice of the weights to ship."""

    def __init__(self, setup: Setup, trainer: Trainer, resumed: Checkpoint | None, evaluators: Evaluators) -> None:
        self._scoring = Scoring(evaluators)
        config, transitions = setup.config, setup.transitions
        self._setup, self._trainer, self._run = setup, trainer, config.run
        self._chooser = setup.chooser(trainer)
        self._monitor = Monitor(transitions, trainer, self._chooser)
        self._selector = Selector(setup.training_split, config.data.half_life) if config.run.evaluate else None
        self._fallback = Fallback(self._monitor, resumed.part("fallback.") if resumed else {})
        self.length = Length(trainer, resumed.part("length.") if resumed else {})
        saved_losses = resumed.tensors.get("losses") if resumed else None  # format 2 has none
        self.losses = np.empty(0, np.float32) if saved_losses is None else saved_losses.numpy()
        if resumed and self._selector and resumed.facts["selector"]:
            self._selector.load_state(resumed.part("best."), resumed.facts["selector"])

    @property
    def out_of_patience(self) -> bool:
        return bool(
            self._selector and self._run.patience and self._selector.validations_since_best >= self._run.patience
        )

    def validate(self) -> ValidationResult:
        step, validated = self._trainer.steps_done, self._monitor.validate()
        if not np.isfinite(validated.scalars["q_values/best_action"]):
            raise _diverged("Q-values", step)
        if not (self._spike() or self._has_run_away()):  # after either, the targets are no measure of any weights
            self._fallback.consider()
        if self._scoring.evaluators:
            validated |= ValidationResult(self._scoring.scores(Policy(self._setup.model(self._trainer)), step), {})
        if not self._selector:
            return validated
        with self._trainer.evaluating():
            return validated | self._selector.validate(self._chooser, step)

    def _spike(self) -> Spike | None:
        spike = find_spike(self.losses, self._trainer.steps_done, self._trainer.loss_unit)
        return spike if spike and (spike.has_ended or self._fallback.confirms_spike()) else None

    def _has_run_away(self) -> bool:
        """Only the values of a trainer that opted in are known to be returns."""
        return self._trainer.full_objective.learns_returns and impossible_share(self._monitor) > RUNAWAY_SHARE

    def checkpoint(self) -> Checkpoint:
        best_weights, facts = self._selector.state() if self._selector else ({}, None)
        tensors = {f"trainer.{name}": tensor for name, tensor in self._trainer.state_dict().items()}
        tensors |= {f"best.{name}": tensor for name, tensor in best_weights.items()}
        tensors |= {f"fallback.{name}": tensor for name, tensor in self._fallback.state().items()}
        tensors |= {f"length.{name}": tensor for name, tensor in self.length.state().items()}
        tensors["losses"] = torch.from_numpy(self.losses)
        return Checkpoint(self._trainer.steps_done, tensors, {"selector": facts})

    def conclude(self) -> Fit:
        run, selector, step = self._run, self._selector, self._trainer.steps_done
        if step < self.length.steps:
            logger.info("Stopped early at step %s: no better estimate in %s validations.", f"{step:,}", run.patience)
        policy, spike = self._setup.model(self._trainer), self._spike()
        warnings = [spike.warning()] if spike else []
        warnings += training_faults(self._monitor, selector.last if selector else None)
        earlier = self._plainly_better_than(policy, spike) if run.select == "best" else None
        if earlier:
            policy, step = earlier, self._fallback.step
            if selector:
                selector.validate(policy.chooser, step)
        elif not spike:
            warnings += limits_of_the_logs(self._monitor)
            if step == self.length.steps and self.length.is_falling:
                key = "run.max_steps" if run.max_steps else "run.steps"
                logger.info(
                    "The held-out error was still falling, so a longer run would help: raise %s, with %s.",
                    key,
                    option("resume"),
                )
        score = selector.last if selector else None
        if selector and run.select == "best" and selector.restore_best(policy.chooser):
            step, score = selector.best_step, selector.best
            logger.info(
                "Shipping the weights of step %s, which are clearly better on the validation split than the last.",
                f"{step:,}",
            )
        if earlier and step != self._trainer.steps_done:
            warnings.append(f"The last weights are plainly worse than those of step {step:,}, so they are not shipped.")
        return Fit(policy, step, score.estimate if score else None, warnings + self._scoring.warnings)

    def _plainly_better_than(self, last: PolicyModel, spike: Spike | None) -> PolicyModel | None:
        """The fallback's policy if it is plainly better than `last`, and otherwise None."""
        fallback = self._fallback
        has_diverged = spike and not spike.has_ended
        has_lower_loss = fallback.has_plainly_lower_loss()
        if not (fallback.step and (spike or has_lower_loss or self._has_run_away())):
            return None
        with fallback.restored():
            earlier = self._setup.model(self._trainer)
        if has_diverged or (has_lower_loss and self._trainer.full_objective.learns_returns):
            return earlier
        # Otherwise only the policies' values can tell: a network that a spike has flattened fits its own flat targets,
        # runaway values may still rank the actions well, and a surrogate loss's value means nothing.
        judge = Selector(self._setup.training_split, self._setup.config.data.half_life)
        return earlier if judge.clearly_prefers(earlier.chooser, last.chooser) else None


def _plan(validation: _Validation | None) -> tuple[int, bool]:
    """The run's length, and whether it is out of patience."""
    return (validation.length.steps, validation.out_of_patience) if validation else (0, False)


def _announce_duration(trainer: Trainer, length: int, seconds_per_step: float) -> None:
    def until(step: int) -> str:
        seconds = (step - trainer.steps_done) * seconds_per_step
        return f"{seconds / 60:,.0f} minutes" if seconds > 90 else f"{max(seconds, 2):.0f} seconds"

    longest = trainer.task.length_after(trainer.task.max_steps)
    at_most = f", or up to {until(longest)} if the held-out error keeps falling" if longest > length else ""
    logger.info("The steps will take about %s%s.", until(length), at_most)


def _collect(steps: list[dict[str, Tensor]], trainer: Trainer) -> Metrics:
    """A stretch's metrics, summed over workers: the only time that the host waits for the device."""
    workers, first = trainer.task.workers, trainer.steps_done - len(steps)
    names = workers.from_leader(list({name: None for step in steps for name in step}))
    absent = torch.full((), torch.nan, device=trainer.task.device)
    table = workers.sum(torch.stack([step.get(name, absent) for name in names for step in steps]))
    series = table.cpu().numpy().reshape(len(names), -1)
    metrics = {f"train/{name}": row for name, row in zip(names, series, strict=True)}
    finite = np.isfinite(metrics["train/loss"]) & np.isfinite(metrics["train/grad_norm"])
    if not finite.all():
        at = int(finite.argmin())
        raise _diverged("gradient" if np.isfinite(metrics["train/loss"][at]) else "loss", first + at + 1)
    if not all(parameter.isfinite().all() for parameter in trainer.modules.parameters()):
        raise _diverged("weights", trainer.steps_done)
    return metrics


def _rates_used(rates: list[list[float]]) -> Metrics:
    """The first parameter group's is `train/learning_rate`, and the others' are numbered."""
    return {f"train/learning_rate{f'_{at}' if at else ''}": group for at, group in enumerate(np.array(rates).T)}


def _diverged(what: str, step: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: the {what} stopped being finite at step {step}. Checkpoints from before it are kept. "
        "Try a lower trainer.lr, unless rlcore check warns of a stray reward."
    )

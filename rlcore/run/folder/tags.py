"""What each TensorBoard tag means, and which are drawn together."""

_DESCRIPTIONS = {
    "validation/policy_value": "The policy's value, estimated as the verdict's is. Read it with its interval.",
    "validation/policy_value_low": "The lower end of that estimate's 95% interval.",
    "validation/policy_value_high": "The upper end of that estimate's 95% interval.",
    "validation/effective_sample_size": "How many episodes speak for the policy. Under 15, its value is unknown.",
    "validation/logged_value": "The logging policy's mean return, which the policy has to beat.",
    "sweep/policy_value": "The estimate by which a sweep compared this trial with the others.",
    "policy/propensity": "The policy's probability of the logged action. Near 0, the logs can hardly judge it.",
    "actions_logged/": "This action's share of the logged decisions.",
    "actions_chosen/": "This action's share of the policy's choices, in the logged states.",
    "q_values/logged_return": "The boosted return that followed each decision in the logs.",
    "q_values/logged_action": "Q of the logged action. Something is wrong if it climbs past any possible return.",
    "q_values/best_action": "Q of the policy's choice. Far above the logged action's, it rests on untried actions.",
    "q_values/target": "The mean of what the trainer's compute_target gives.",
    "q_values/td_error": "The target less Q of the logged action. It should come to lie around 0.",
    "q_values/return_distribution": "The returns that the network predicts for the logged actions.",
    "logged/reward": "The logged rewards, without boosts.",
    "logged/propensity": "The logging policy's probability of the action that it took.",
    "ensemble/noise": "The size of the errors that the ensemble cannot explain, as a share of the returns' spread.",
    "ensemble/evidence": "By how many standard errors personalising beats one action for all, on held-out rows.",
    "ensemble/advantage_": "This member's share of the mix that decides between actions.",
    "ensemble/value_": "This member's share of the mix that values states.",
    "reward_model/loss": "The squared error of the evaluator's cross-fitted reward model.",
    "reward_model/predicted_rewards": "That model's predictions for the logged actions.",
    "reward_model/policy_reward": "The mean reward that it predicts for the policy's choices.",
    "train/grad_norm": "The gradient's norm before clipping, in units of the returns' spread.",
    "train/learning_rate": "The rate that the last step used, in the first parameter group.",
    "train/learning_rate_": "That of a further parameter group.",
    "train/rows_per_second": "Throughput, without validation.",
    "train/extrapolation_penalty": "Present only while values beyond the logged states are being held down.",
    "config": "The resolved config, enough to repeat the run.",
    "warnings": "What looked wrong at the end of training.",
}
_LOSSES = {
    "loss": "The trainer's loss without penalties, on {} rows. If the two part, the network is overfitting.",
    "cql_penalty": "How far the best action's value lies above the logged one's, on {} rows.",
    "imitator_loss": "BCQ's cross-entropy of the logged actions, on {} rows.",
}
_ENSEMBLE_TERMS = {
    "weighted_loss": "The trainer's loss as it is minimised: in loss units, with noisy {} rows counting for less.",
    "member_variance": "The penalty on how far the ensemble's members lie from their mix, on {} rows.",
    "weight_penalty": "The group lasso and ridge penalties on the ensemble's weights.",
    "mean_error": "The squared error of the return distribution's mean, on {} rows.",
    "noise_loss": "The negative log-likelihood of the ensemble's model of the noise, on {} rows.",
    "behaviour_loss": "The negative log-likelihood of the ensemble's model of the logging policy, on {} rows.",
}
_ROWS = {"train": "training", "validation": "held-out"}


def description_of(tag: str) -> str:
    """It never quotes the tag, which may hold a label from the logs, because TensorBoard reads it as Markdown."""
    group, _, name = tag.partition("/")
    for known in (tag, tag.removesuffix("_histogram"), tag.rstrip("0123456789"), f"{group}/"):
        if known in _DESCRIPTIONS:
            return _DESCRIPTIONS[known]
    if group not in _ROWS:
        return "What the run's own evaluator gives for the policy at this step."
    term = _LOSSES.get(name) or _ENSEMBLE_TERMS.get(name.rpartition("/")[2])
    return (term or "What the trainer's own code logs under this name, on {} rows.").format(_ROWS[group])


# Charts of several lines, by category and title; each line is a regular expression for tags.
PAIRED_CHARTS = {
    "Is the policy better?": {
        "policy against logs": ["^validation/(policy_value|policy_value_low|policy_value_high|logged_value)$"],
        "effective sample size": ["^validation/effective_sample_size$"],
    },
    "Are the values believable?": {"values": ["^q_values/(logged_action|best_action|target|logged_return)$"]},
    "Training against validation": {name: [f"^train/{name}$", f"^validation/{name}$"] for name in _LOSSES},
}
# Charts of a value within its margins, by category and title.
MARGIN_CHARTS = {
    "Is the policy better?": {
        "policy value": ("validation/policy_value", "validation/policy_value_low", "validation/policy_value_high")
    }
}

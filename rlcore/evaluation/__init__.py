"""Off-policy evaluation: from a policy and held-out logs to a verdict and a report.

The subpackages run in the order sample, estimators, nuisance, verdict, explain and report. The modules here are what
those share: the result, per-episode scores, thresholds and array helpers.

It may import no other package.
"""

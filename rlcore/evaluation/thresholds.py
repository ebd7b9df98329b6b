"""The thresholds of the findings and of the horizon, each with its reason. Tests of chance are in standard errors."""

# Rewards are stored as float32, so no estimate is more exact than this share of its size.
ROUNDING = 1e-6

# With fewer independent groups a standard error is itself a guess, and with fewer effective episodes no interval from
# the normal approximation covers.
FEWEST_GROUPS = 25
FEWEST_EFFECTIVE_EPISODES = 10

# Below this many effective whole episodes, WDR's weights are capped: one of them would decide its interval.
ENOUGH_FOR_WDR = 100
# WDR assumes less than the marginalised estimate, which is worth an interval this many times as wide.
WDR_PREMIUM = 1.15

# Past this share of the policy's episodes, the allowance for untried choices says nothing useful. Below the second, it
# is not worth a sentence.
MOST_UNSUPPORTED = 0.25
NOTEWORTHY_UNSUPPORTED = 0.01
# Many kinds of choice are tested for missing weight, and a false alarm costs much width.
SHORTFALL_ERRORS = 4.0
# An action that should have been drawn this often, and never was, is not missing by chance: exp(-7) is 0.1%.
EXPECTED_DRAWS = 7.0

# Right propensities give ratios that average at most 1. Rounded ones may give a little more.
MOST_MEAN_RATIO = 1.1
MEAN_RATIO_ERRORS = 4.0
# Ratios that all lie this near to 1 differ from it by the propensities' rounding alone.
SAME_POLICY = 0.01

# Weights that remember this many steps are held against the marginal ones. Together the tests raise a false alarm in
# about 1% of logs, which then only get the wider interval.
MARKOV_STEPS = (1, 2, 4)
MARKOV_ERRORS = 3.0
# Where states do not recur, values and visits are only approximated. In the calibration benchmark, errors are then up
# to this many times what sampling explains, and about this share of the weights' correction to the model is wrong.
APPROXIMATION_FACTOR = 1.2
TIMED_APPROXIMATION_FACTOR = 1.8  # where actions set the pace, and so how many steps the horizon holds
CORRECTION_ERROR = 0.33
# The bias allowed in an action's share once deployed, in standard deviations for each unit of total variation between
# the shares in the policy's own states and in the logged ones. It is tuned on benchmarks/rollout.
SHIFT_ERROR = 0.2
# The weights balance episodes' histories where knowing those makes held-out predictions better by this much.
HISTORY_ERRORS = 2.0

# A model of the logging policy leaves some of the log propensities' variance unexplained even where it sees all that
# the policy saw. What is left must also predict the reward.
UNEXPLAINED_PROPENSITY_SHARE = 0.25
CONFOUNDING_ERRORS = 3.0
# For a step's number or an earlier row to count as part of a recurring state. Dozens are tested.
STATE_ERRORS = 4.5

# Episodes are followed while this many of them, and this share, would still be logged. Beyond that a few would stand
# for all the rest.
FEWEST_STILL_LOGGED = 50
LEAST_CHANCE_OF_BEING_LOGGED = 0.05
LONGEST_HORIZON = 10_000
# A segment shares that horizon, though by chance it may have fewer such episodes. It gets no estimate if its logs stop
# earlier, with more than this discounted share of its episodes still going on.
LEAST_CHANCE_IN_A_SEGMENT = 0.02
MOST_UNSEEN_IN_A_SEGMENT = 0.01
# Where gamma leaves more weight than this beyond the horizon, the lift there is extrapolated, with room to spare.
MOST_WEIGHT_BEYOND = 0.05
EXTRAPOLATION_MARGIN = 1.5
BEYOND_THE_HORIZON_ERRORS = 2.0  # below which an extrapolation is only noise

# A model of truncation is used if its held-out predictions are this clearly right, which takes so many truncations.
TRUNCATION_ERRORS = 3.0
FEWEST_TRUNCATIONS = 20
# With less chance of staying in the logs, too few rows would stand for the rest. What follows such a row is taken to
# be unknown, to within so many standard deviations of the return.
LEAST_CHANCE_OF_STAYING = 0.1
LOST_DEVIATIONS = 2.0

# Past this design effect, copies may have changed the actions' shares, or let the policy learn its own test.
MOST_COPIES = 1.1
# The search for a leak in several columns runs only if the verdict's own model explains this much of the reward.
SUSPICIOUS_FIT = 0.5
# With right propensities and features that were known in advance, a model moves the estimate only by chance.
LEAK_ERRORS = 4.0

# A stream's stretches are long enough for gamma to leave this share of the weight beyond them. They are shorter where
# there would otherwise be fewer of them than there are periods, which are the independent groups.
WEIGHT_BEYOND_A_STRETCH = 0.005
STREAM_PERIODS = 30
SHORTEST_STRETCH = 11
# So few periods cannot tell a correlation between neighbours that is above this from one of 1.
MOST_SERIAL_CORRELATION = 0.95

# Past this share of rows after a next state that is not the next row, episodes cannot be followed.
MOST_BROKEN = 0.1
# An estimate further outside the possible returns than this share of their range is withheld.
BEYOND_POSSIBLE = 0.1

# Each fold's policy learned from the other folds' noise. Where it has nothing else to learn, two folds' estimates have
# a correlation of 2 / pi, and independent scores would understate their mean's error by this factor.
FOLD_DEPENDENCE = 1.28

# Standard errors in a lift that is shown four times in five: 1.96 for the interval, and 0.84 for that chance.
POWER_ERRORS = 2.8

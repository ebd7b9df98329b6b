"""What columns are usually called. Patterns are over a name's lower-case words; in a list, the likeliest is first."""

import re
from collections.abc import Iterable
from functools import lru_cache

_ID = r"( ?(id|uuid|key|no|num|number))?"

ACTION = [
    r"((logged|chosen|taken|label) )?actions?( (id|name|taken|type))?",
    r"((assigned|chosen|logged|random|study|test|ab) )?"
    r"(offer|treatment|treat|treated|trt|arms?|choice|decision|variant|notification|message|promotion|intervention)"
    r"( (id|name|type|code|group|arm|assigned|assignment|sent|shown))?",
]
PERHAPS_ACTION = r"(item|product|ad|creative|channel|campaign)( id)?"
ACTION_LETTER, REWARD_LETTER = r"[adtwz]", r"[ry]"  # as the equations of causal inference and of RL have them
UNTREATED = r"control|ctrl|placebo|holdout|untreated|none|no \w.*"  # a label, and no column's name

REWARD = [
    r"((total|label) )?(rewards?|rew)",
    r"revenue|profit|margin|payoff|(primary )?outcome( .+)?",
    r"click(s|ed)?|conver(ted|sions?)|purchased?|opened",
]
COST = r"((total|label) )?(costs?|regret|loss)"
HARM = (
    rf"{COST}|((?!neg|minus)\w+ )?(costs?|penalty)( (usd|eur|gbp))?|"
    r"((is|has|any) )?(died|dead|deaths?|mortality|churn(ed)?|unsubscribed?|cancell?ed|default(ed)?|relapsed?|"
    r"readmi(tted|ssions?)|complaints?|errors?|failures?|failed|latency|delay)( (\d+\w*|ms))?"
)
MONEY = r"spend|spent|sales|amount"

TRUNCATED = r"(is )?(truncated|truncations?|timed out|timeouts?)"
TERMINAL = r"(is )?(terminals?|terminateds?|terminations?|dones?)"
LEAVING = r"(is )?(churn(ed)?|ended|died|cancell?ed|unsubscribed|left)"
EPISODE = [
    r"(episode|mdp|trajectory|traj|eps?)( ?(id|index|no|num|number))?",
    r"(customer|user|patient|subject|participant|person|student|subscriber|account|member|client|player|session|"
    rf"stay|visitor|device|machine){_ID}",
    r"id|uid|uuid|pid",
]
STAGE = r"(stage|phase)( (index|no|num|number))?"
STEP = (
    rf"{STAGE}|step( (index|no|num|number))?|t|time ?(step|point)|sequence number|seq|turn|round|period|wave|"
    r"(decision|visit) (point|no|num|number|index)"
)
CALENDAR = r"date|day|week|month|ds|dt"
_DECIDED = (
    r"event|decision|decided|log(ged)?|sen[dt]|created|assign(ed|ment)|offer(ed)?|treat(ed|ment)|action|shown|served|"
    r"impression|expos(ed|ure)|randomi[sz](ed|ation)|notifi(ed|cation)|message|contact(ed)?|campaign|request"
)
DECISION_TIME = rf"(({_DECIDED}) )+(time|timestamp|ts|datetime|date|dt|at|on|day|week)( utc)?"
ORDER = [STEP, DECISION_TIME, r"time|timestamp|ts|datetime|at", CALENDAR, r"visit"]
STAGED_ACTION = r"(a|action|arm|treat|treatment|trt|tx|dose|stage) ?([0-9])( (action|arm|treatment))?"
CLUSTER = rf".*(cluster|school|class|village|site|clinic|hospital|store|shop|city|region|market|household|team){_ID}"

ALLOWED = r"(?!.*next).*(allowed|eligible|possible|available|candidates|mask|legal|valid).*"
AVAILABLE = r"(?!.*next).*\b(avail(able|ability)?|elig(ible|ibility)?|can|allowed|permitted|reachable)\b.*"
PROBABILITY = r"propensity|propensities|pscore|probability|probs?|p|pr|ps"
OF_THE_ACTION = (
    r"score|of|actions?|logg(ing|ed)|label|behaviou?r|policy|offer|treat(ment|ed)?|trt|arm|"
    r"rand(om|omi[sz]ation)?|assign(ment|ed)?|selection|chosen|taken|true"
)
LOG_PROBABILITY = r"(action )?log ?p(robs?|ropensity)?"
POLICY_OUTPUT = r"q values?|vf preds?|action (dist inputs|logits|probs|probabilities)"
SAMPLING_WEIGHT = r"(sampl(e|ing)|subsampl(e|ing)|survey|row|case|freq(uency)?) ?(weights?|wt|wgt)"
WEIGHT = r"((importance|ips|ipw|inverse \w+) )?(weights?|wts?|wgt)|ipw|iptw|ips|sampl(e|ing) (rate|prob(ability)?)"

ID = r"(.* )?(id|uuid|guid|key)|index|unnamed 0|index level 0|row ?names?|"
CONTACT = r"e ?mail|phone"
SERIAL = r".*(id|no|num|number)"
CODE = r"(.* )?(zip|zipcode|postcode|code|region|category|segment|cluster|state|id)"

# These are looked for anywhere in a name.
OUTCOME = (
    r"rewards?|revenue|profit|outcome|returns?|click(s|ed)?|conver(ted|sions?)|purchased|churn(ed)?|opened|accepted|"
    r"died|death|survived|mortality|unsubscribed|cancell?ed|refund(s|ed)?|response|label|targets?|after|future|"
    r"advantages?|post(?! code)|follow ?up|endline|retained|retention|cens(or|ored|oring)?|drop(ped)? ?out|"
    r"withdr(ew|awn|awal)|discontinued|(on|off) ?(treatment|trt|study)"
)
PERHAPS_OUTCOME = (
    rf"{MONEY}|visit(s|ed)?|purchases?|orders?|bought|opens?|redeemed|responded|engaged|engagement|exposed|exposure|"
    r"received|attended|completed|compl(y|ied|ier)|compliance|adherence|take ?up|"
    r"duration|dwell|costs?|status|event|time|days"
)
EARLIER = r"past|prev|previous|prior|last|before|history|baseline|bl|initial|so far|to date|(pre|lag|lagged)(\d\w*)?"
SUMMARY = r"avg|mean|lifetime|\d+d"
TRAIT = r"age|sex|gender|female|male|race|ethnicity|educ(ation)?|married|country|region|city|zip|tenure|plan|device"


@lru_cache(maxsize=2**16)
def words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_called(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, words(name)))


def mentions(name: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words(name)))


def called(pattern: str, among: Iterable[str]) -> list[str]:
    return [name for name in among if is_called(name, pattern)]


def likeliest(patterns: list[str], among: list[str]) -> list[str]:
    """All that match the first pattern that any matches."""
    return next(filter(None, (called(pattern, among) for pattern in patterns)), [])

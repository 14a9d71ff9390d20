"""Which way a metric is better, from its name."""

import re
from typing import Literal

Goal = Literal["min", "max"]

_LOWER = re.compile(
    r"(train|val|valid|test|eval|log)?"
    r"((loss|err|error|regret|cost|perplexity|latency)(e?s)?|[nr]*ms[l]?e|s?mape|mae|nll|ppl)"
    r"|xent|b?ce|crossentropy|wer|cer|eer|bp[bcd]|ece|brier|fid|lpips|misclassification"
)
_HIGHER = re.compile(
    r"(return|reward|rew|score|win|success|profit|acc|accuracy|precision|recall|auc|auroc|explained)(e?s)?"
)
_REVERSING = re.compile(
    r"neg(ative|ated)?|minus|inv(erse|erted)?|no|non|not|without|free|until|under|below|within"
    r"|reduc(ed|tion)|decreased?|drop|gain|improve(d|ment)|sav(ed|ings?)|avoided|efficiency|effectiveness"
)
_PHRASES = {
    r"neg(ative)? log (likelihood|lik|prob)": "nll",
    r"cross entropy": "xent",
    r"(brier|fid) score": "brier",
}


def usual_goal(metric: str) -> Goal | None:
    """`min` for a loss, an error, a regret or a cost, and `max` for any other name.

    None where the name reads both ways, as `loss_weighted_return` and `error_reduction` do.
    """
    text = " ".join(re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", metric)).lower()
    for phrase, word in _PHRASES.items():
        text = re.sub(rf"\b{phrase}\b", word, text)
    words = text.split()
    if not any(map(_LOWER.fullmatch, words)):
        return "max"
    return None if any(_HIGHER.fullmatch(word) or _REVERSING.fullmatch(word) for word in words) else "min"


def which_way(higher_is_better: bool) -> str:
    return f"{'higher' if higher_is_better else 'lower'} is better"


def unclear(metric: str, remedy: str) -> str:
    """Asks for the goal that `usual_goal` can't tell."""
    return f'"{metric}" could be better when higher or when lower: {remedy}'

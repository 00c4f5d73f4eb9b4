"""What a metric's name says about which way is better."""

import re

_LOSS = re.compile(
    r"\w*loss(es)?\d*|err(ors?)?\d*|r?msl?e|mae|s?mape|nll|b?ce|xent|crossentropy|perplexity|ppl"
    r"|bp[bcd]|wer|cer|fid|brier"
)
# Lower is better, but it is no loss.
_COST = re.compile(r"latency|cost|seconds|runtime|duration|regret|distance")
_GAIN = re.compile(
    r"(val|test|train|eval|bal)?(top\d*)?acc(uracy)?\d*|top\d+|(roc|pr)?auc|au(ro|pr)c|f[12](score)?"
    r"|fscore|fbeta|precision|recall|sensitivity|specificity|m?ap\d*|m?iou|dice|jaccard|mcc"
    r"|matthews|kappa|pearsonr?|spearmanr?|corr(elation)?|r2|ndcg\d*|mrr|hits?|em|exactmatch"
    r"|(sacre)?bleu\d*|rouge(\d|l|lsum)?|meteor|cider|chrf|psnr|ssim|rewards?|returns?|success|win"
    r"|(log)?likelihood|throughput"
)
_NEGATING = {"neg", "negative", "minus"}
# With one of these, a name is about something other than the measure that it has in it.
_DERIVING = {
    *("inv", "inverse", "gap", "drop", "diff", "delta", "std", "scale"),
    *("improvement", "reduction", "decrease", "gain"),
}


def is_loss(name: str) -> bool:
    """Whether the name is plainly that of a loss or an error, which needs no `direction`."""
    return likely_direction(name) == "minimize" and any(map(_LOSS.fullmatch, _words(name)))


def likely_direction(name: str) -> str | None:
    """The direction that the name suggests, or None if it leaves that open."""
    words = _words(name)
    if _DERIVING.intersection(words):
        return None
    losses = [n for n, word in enumerate(words) if _LOSS.fullmatch(word)]
    # The word before a loss only says which one it is, as in dice_loss or top1_error.
    gains = [n for n, word in enumerate(words) if _GAIN.fullmatch(word) and n + 1 not in losses]
    is_cost = any(map(_COST.fullmatch, words))
    if _NEGATING.intersection(words):
        # scikit-learn's neg_log_loss. A neg_accuracy may be that on the negative samples.
        return "maximize" if losses and not gains else None
    if losses or is_cost:
        return None if gains else "minimize"
    return "maximize" if gains or "score" in words else None


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()
    text = " ".join(re.findall(r"[a-z\d]+", spaced))
    text = re.sub(r"\bneg(ative)? log ?likelihood\b", "nll", text)
    return re.sub(r"\b(cross|exact) (entropy|match)\b", r"\1\2", text).split()

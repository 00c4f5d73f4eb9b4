"""`where`: conditions that a point must meet, evaluated without running any code of theirs."""

import ast
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, TypeGuard

from omegaconf import DictConfig
from simpleeval import EvalWithCompoundTypes

from hetero.config.space.composing import ABSENT, Composer, configured, is_interpolated, keys_of
from hetero.config.space.dimensions import Point, Space, Wanted, params_of
from hetero.config.space.twins import narrowed
from hetero.errors import UsageError, suggestion
from hetero.record.overrides import among, bare, value_of

_FUNCTIONS = {
    function.__name__: function
    for function in (abs, min, max, len, sum, round, int, float, math.sqrt, math.log, math.log2)
}
# The words that are no keys, as Python spells them.
_WORDS = {
    **{word: word for word in ("and", "or", "not", "in", "is", "if", "else")},
    **{word: word for word in ("True", "False", "None")},
    "true": "True",
    "false": "False",
    "null": "None",
}
# Quoted text, or a key. A key such as `loss.lambda` or `layers.0` is no name in Python.
_TOKEN = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])([^\W\d]\w*(?:\.\w+)*)(\s*\()?""")
_PLAIN = (
    *(ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Load),
    *(ast.boolop, ast.operator, ast.unaryop, ast.cmpop),
)
_MOST_COMBINATIONS = 256


class _Absent(Exception):
    """The condition reads a key that this point's config doesn't have, so it doesn't apply."""


class _Condition:
    """One entry of `where`, parsed. In its tree, `keyN` stands for the Nth of `keys`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.keys = list[str]()
        try:
            tree = ast.parse(_TOKEN.sub(self._in_python, text).strip(), mode="eval")
        except (SyntaxError, ValueError) as cause:
            hint = " To compare, write ==." if re.search(r"[^=!<>]=[^=]", text) else ""
            raise self.error(f"which is not an expression ({cause.args[0]}).{hint}") from None
        if not all(isinstance(node, _PLAIN) for node in ast.walk(tree)):
            raise self.error("but a condition can only compute with keys' values and compare.")
        self.tree = tree.body
        # The operands that are only tested for equality, where 1 may have to differ from 1.0.
        self.matched = {operand for node in ast.walk(tree) for operand in _matched_in(node)}

    def error(self, why: str) -> UsageError:
        return UsageError(f"hydra.sweeper.where has '{self.text}', {why}")

    def _in_python(self, token: re.Match[str]) -> str:
        quoted, name, call = token.groups("")
        if quoted:
            return quoted
        if name in _WORDS:
            return _WORDS[name] + call
        if call and name not in _FUNCTIONS:
            raise self.error(f"which calls {name}. The functions are: {', '.join(_FUNCTIONS)}.")
        if call:
            return token[0]
        self.keys.append(name)
        return f"key{len(self.keys) - 1}"


class Where:
    """Tests points against the conditions in `where`.

    A key that isn't swept has the value that the point's config gives it.
    """

    def __init__(self, texts: Sequence[str], space: Space, composer: Composer) -> None:
        self._conditions = [_Condition(text) for text in texts]
        self._space = space
        self._composer = composer
        self._twins = {_dotted(key): numbers for key, numbers in space.twins.items()}
        self._evaluator = EvalWithCompoundTypes(functions=_FUNCTIONS)
        keys = {key for condition in self._conditions for key in condition.keys}
        # The dimensions that decide which other keys a config has, and what they hold.
        self._shaping = {
            dimension.name
            for dimension in space.swept
            for own in map(bare, dimension.keys)
            if composer.is_group(own.partition("@")[0])
            or any(k.startswith(f"{own}.") for k in keys)
        }
        self._configs: dict[str, DictConfig] = {}
        self._values: dict[tuple[str, str], Any] = {}
        # The keys that are interpolations, and so may follow any swept one.
        self._derived: set[str] = set()
        self.names = {d.name for d in space.swept if keys & set(map(_dotted, d.keys))}
        self._always = {_dotted(d.key) for d in space.swept if not d.when and not d.together}
        self._trace_keys()
        # While the launch's checks run, an error is the user's to see. Later it costs one point.
        self.strict = True

    def allows(self, point: Point) -> bool:
        params = {_dotted(key): value for key, value in params_of(self._space, point).items()}
        return all(self._meets(one, one.tree, point, params) for one in self._conditions)

    def check_typed(self, texts: Sequence[str]) -> None:
        """Refuses slips in those of the conditions that were just typed for a running sweep."""
        check_are_conditions(texts)
        for condition in map(_Condition, texts):
            if isinstance(condition.tree, ast.Name | ast.BinOp):
                raise condition.error(
                    "which compares nothing. Put the override in quotes, since a shell reads < "
                    "and > itself."
                )
            for node in ast.walk(condition.tree):
                self._check_names(condition, _matched_in(node))

    def _check_names(self, condition: _Condition, operands: Sequence[ast.expr]) -> None:
        """Refuses a text that a swept key is compared with, but never has."""
        if len(operands) != 2 or not isinstance(operands[0], ast.Name):
            return
        key = condition.keys[int(operands[0].id.removeprefix("key"))]
        own = [entry for entry in self._space.swept if _dotted(entry.key) == key]
        known = [value_of(option) for entry in own for option in entry.examples(_MOST_COMBINATIONS)]
        if key not in self._always or len(known) >= _MOST_COMBINATIONS:
            return
        for node in ast.walk(operands[1]):
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and not among(text, known):
                hint = suggestion(text, list(map(str, known)))
                raise condition.error(f"but {key} is never '{text}'.{hint}")

    def rules_out(self, params: Wanted) -> bool:
        known = {_dotted(key): value for key, value in params.items()}
        for condition in self._conditions:
            parts = [condition.tree]
            # A key that a point may lack would lift the whole condition.
            if _is_conjunction(condition.tree) and self._always.issuperset(condition.keys):
                parts = condition.tree.values
            if not all(self._meets(condition, part, None, known) for part in parts):
                return True
        return False

    def _meets(
        self, condition: _Condition, part: ast.expr, point: Point | None, params: dict[str, Any]
    ) -> bool:
        """Without a `point`, a part that reads more than the `params` counts as met."""

        def read(node: ast.Name) -> Any:
            key = condition.keys[int(node.id.removeprefix("key"))]
            value = params.get(key, ABSENT)
            if key not in params and point is not None:
                value = self._unswept(key, point)
            if value is ABSENT:
                raise _Absent
            return narrowed(self._twins, key, value) if node in condition.matched else value

        self._evaluator.names = read
        try:
            return bool(self._evaluator.eval(condition.text, part))
        except _Absent:
            return True
        except ZeroDivisionError:
            return False
        except Exception as cause:
            if self.strict:
                at = " ".join(f"{key}={value}" for key, value in params.items())
                raise condition.error(f"which can't be computed at {at}: {cause}") from None
            return False

    def _unswept(self, key: str, point: Point) -> Any:
        if key in self._derived:
            return configured(self._composer.compose(self._space.overrides(point)), key)
        shape = {name: value for name, value in point.items() if name in self._shaping}
        if (repr(shape), key) not in self._values:
            self._values[repr(shape), key] = configured(self._config(shape), key)
        return self._values[repr(shape), key]

    def _config(self, shape: Point) -> DictConfig:
        if repr(shape) not in self._configs:
            example = self._space.example(shape)
            kept = {name: example[name] for name in self._shaping.intersection(example)}
            self._configs[repr(shape)] = self._composer.compose(self._space.overrides(kept))
        return self._configs[repr(shape)]

    def _trace_keys(self) -> None:
        """Finds the dimensions that each key follows, and refuses a key that no config has.

        A mistyped key would look like one that no point happens to have.
        """
        swept = {_dotted(key) for key in self._space.keys}
        shaping = [entry for entry in self._space.swept if entry.name in self._shaping]
        product = itertools.product(*([(d.name, v) for v in d.examples(32)] for d in shaping))
        shapes = [dict(shape) for shape in itertools.islice(product, _MOST_COMBINATIONS)]
        for condition in self._conditions:
            for key in set(condition.keys) - self._always:
                configs = list(map(self._config, shapes))
                self.names |= self._shaping
                if any(is_interpolated(config, key) for config in configs):
                    self._derived.add(key)
                    self.names |= {dimension.name for dimension in self._space.swept}
                elif key not in swept and all(configured(c, key) is ABSENT for c in configs):
                    hint = suggestion(key, [*swept, *keys_of(configs[0])])
                    raise condition.error(
                        f"but the config has no key '{key}'.{hint or ' Put text in quotes.'}"
                    )


def check_are_conditions(texts: Sequence[str]) -> None:
    """Refuses a list or a quoted text, which every point would meet.

    Only for new conditions: a sweep that began with such a one goes on with it.
    """
    for condition in map(_Condition, texts):
        tree = condition.tree
        is_text = isinstance(tree, ast.Constant) and isinstance(tree.value, str)
        if is_text or isinstance(tree, ast.List | ast.Tuple):
            raise condition.error(
                "which is always true. Write a condition without brackets or quotes around it, "
                "and join several with and."
            )


def _is_conjunction(tree: ast.expr) -> TypeGuard[ast.BoolOp]:
    return isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)


def _matched_in(node: ast.AST) -> list[ast.expr]:
    if not isinstance(node, ast.Compare):
        return []
    if all(isinstance(sign, ast.Eq | ast.NotEq | ast.In | ast.NotIn) for sign in node.ops):
        return [node.left, *node.comparators]
    return []


def _dotted(key: str) -> str:
    return bare(key).replace("/", ".")

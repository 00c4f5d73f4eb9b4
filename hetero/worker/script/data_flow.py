"""Reads from a project's source what a variable is computed from."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

# A value that is computed from one of these is meant to differ from process to process.
_PLACEMENT = re.compile(
    "rank|world|workers?|master|port|cuda|gpus?|mps|devices?|accelerator|cpus?|cores|threads?"
    "|affinity|memory|vram|context|hetero|distributed|dist|slurm|(getp?)?pid|(get)?host(name)?"
    "|platform|uname|tempfile|mk[ds]temp|(isa)?tty|terminal|available|supported|torchelastic"
)
# As is one that is computed from these, on another machine.
_MACHINE = re.compile("file|(get)?cwd|home|expanduser|abspath|resolve|environ|getenv|exists")
_CHANCE = re.compile("rand(om|n|int|range|perm)?|permutation|shuffle|rng")
# The methods that put something into a container.
_FILLING = ("append", "extend", "update", "add")
# Stands for the global generators, which any value may have been drawn from.
_SEEDING = "<>"
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class DataFlow:
    """Knows which names each variable is computed from, whatever their module or scope."""

    def __init__(self, sources: Iterable[bytes]) -> None:
        # By name: the names in the statements that set it.
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        for source in sources:
            self._read(ast.parse(source), set(), None)

    def is_placed(self, names: Iterable[str], elsewhere: bool) -> bool:
        """Whether a variable depends on where its process runs. `names` lead to it."""
        words = self._words(names)
        patterns = (_PLACEMENT, _MACHINE) if elsewhere else (_PLACEMENT,)
        return any(pattern.fullmatch(word) for pattern in patterns for word in words)

    def is_drawn(self, names: Iterable[str]) -> bool:
        """Whether a variable is drawn at random."""
        return any(map(_CHANCE.fullmatch, self._words(names)))

    def _words(self, names: Iterable[str]) -> set[str]:
        *outer, own = names
        starts = [own] if self.is_set(own) else [*outer, own]
        reached = self.reach([_SEEDING, *starts])
        return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", " ".join(reached))}

    def is_set(self, name: str) -> bool:
        return name in self._uses

    def reach(self, names: Iterable[str]) -> set[str]:
        """These names, and all that they are computed from."""
        reached = set[str]()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in reached:
                reached.add(name)
                pending += self._uses.get(name, ())
        return reached

    def _read(self, node: ast.AST, conditions: set[str], shared: set[str] | None) -> None:
        """Notes what the statements in the node set, and from what.

        `conditions` are the names in the tests above the node. In a function, `shared` has the
        variables that others see.
        """
        if isinstance(node, _Function):
            self._uses[node.name] |= set(_mentions(node))
            shared = set(_shared(node))
        elif isinstance(node, ast.If | ast.While):
            conditions = conditions | set(_mentions(node.test))
        elif isinstance(node, ast.alias):
            self._uses[node.asname or node.name].add(node.name)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                self._uses[alias.asname or alias.name].add(node.module or "")
        for target, value in _settings(node):
            if shared is None or target in shared:
                self._uses[target] |= conditions | set(_mentions(value))
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                self._read(child, conditions, shared)


def _settings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Each name that the statement sets or may change, with what it sets it from."""
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from ((name, node) for target in targets for name in _last_names(target))
    elif isinstance(node, ast.For):
        yield from ((name, node.iter) for name in _last_names(node.target))
    elif isinstance(node, ast.withitem) and node.optional_vars:
        yield from ((name, node.context_expr) for name in _last_names(node.optional_vars))
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        method = node.value.func
        if "seed" in ast.unparse(method):
            yield from ((_SEEDING, argument) for argument in node.value.args)
        if isinstance(method, ast.Attribute) and method.attr in _FILLING:
            yield from ((name, node) for name in _last_names(method.value))


def _last_names(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Attribute) and target.attr != "environ":
        yield target.attr
    elif isinstance(target, ast.Subscript | ast.Starred):
        yield from _last_names(target.value)
    elif isinstance(target, ast.Tuple | ast.List):
        yield from (name for part in target.elts for name in _last_names(part))
    if isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant):
        yield str(target.slice.value)  # as an environment variable's name


def _mentions(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and re.fullmatch("[A-Z_]+", str(node.value)):
            yield str(node.value)


def _shared(function: _Function) -> Iterator[str]:
    """Its globals, the attributes that it sets, and what the functions inside it mention."""
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield from _last_names(node)
        elif isinstance(node, _Function) and node is not function:
            yield from _mentions(node)

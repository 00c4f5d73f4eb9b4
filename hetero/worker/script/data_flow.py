"""Reads from a project's source which libraries' calls a variable is computed from.

The project's own names only link one statement to the next. What they are called means nothing.
"""

import ast
import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from types import ModuleType

# Marks a library's name, as in "@os.getpid", and a text that may name an environment variable.
LIBRARY = "@"
TEXT = "$"
# Stands for the seeds of the global generators, which any value may have been drawn from.
SEEDING = "<seeding>"
_SET = f"{LIBRARY}set"
_BUILT_IN = {"set": _SET, "frozenset": _SET, "__file__": f"{LIBRARY}__file__"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class DataFlow:
    """Knows which names each variable is computed from, whatever their module.

    A field or an entry is known as "owner.name", and a function's local as "function:name".
    """

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        """`sources` has the project's modules by name."""
        self._packages = {name.partition(".")[0] for name in sources}
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        self._code: defaultdict[str, list[ast.AST]] = defaultdict(list)
        # What any function mentions, and so a task may read.
        self.in_functions = set[str]()
        # The environment variables that the project sets.
        self.exported = set[str]()
        trees = [ast.parse(source) for source in sources.values()]
        statements = [list(_statements(tree)) for tree in trees]
        imported = [dict(self._imports(each)) for each in statements]
        # A module may get a library's name through another, as by `from common import *`.
        passed_on = {name: full for names in imported for name, full in names.items()}
        for tree, own, each in zip(trees, imported, statements, strict=True):
            bound = set(_bound(each))
            self._libraries = {name: passed_on[name] for name in passed_on.keys() - bound} | own
            self._read(tree, [], "", set())

    def reach(self, path: Iterable[str], settled: Set[str] = frozenset()) -> set[str]:
        """All that the variable at the end of `path` is computed from.

        The names that are `settled`, and what lies behind them, are left out.
        """
        *owners, own = path
        reached = set[str]()
        for start in [".".join([*owners[-1:], own]), own, *reversed(owners)]:
            pending = [start] if start in self._uses else []
            reached.update(pending)
            while pending:
                inputs = self._inputs(pending.pop()) - reached
                new = {name for name in inputs if settled.isdisjoint((name, name.split(".")[0]))}
                reached |= new
                pending += new
            if any(name.startswith(LIBRARY) for name in reached):
                break
        return reached

    def recipe(self, names: Iterable[str]) -> str:
        """A digest of the code that sets these names."""
        code = sorted(ast.dump(node) for name in names for node in self._code.get(name, ()))
        return hashlib.sha256("".join(code).encode()).hexdigest()

    def _inputs(self, name: str) -> set[str]:
        if name in self._uses or name.startswith((LIBRARY, TEXT)):
            return self._uses.get(name, set())
        return set(name.split("."))

    def _imports(self, statements: list[ast.AST]) -> Iterator[tuple[str, str]]:
        """Each name that the module imports from a library, with its full name there."""
        for node in statements:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                full = alias.name if alias.asname else alias.name.partition(".")[0]
                name = alias.asname or full
                if isinstance(node, ast.ImportFrom):
                    full = f"{'.' * node.level}{node.module}.{full}"
                if full.partition(".")[0] in ("", *self._packages):
                    if alias.asname:
                        self._uses[name].add(alias.name)
                elif name == "*":
                    yield from _all_of(full.removesuffix(".*"))
                else:
                    yield name, full

    def _read(self, node: ast.AST, tests: list[ast.AST], scope: str, shared: set[str]) -> None:
        """Notes what the statements in the node set, under the `tests` above it.

        In a function, `scope` is its name, and `shared` has the variables that others see.
        """
        if isinstance(node, _Function):
            inside = list(ast.walk(node))
            self.in_functions.update(map(_last_name, inside))
            # Its seeding counts only if the top calls it. The top's call of the task doesn't.
            scope = f"{node.name}{'@' if node.decorator_list else ''}:"
            shared = set(_shared(inside))
            self._note(node.name, [node.args, *tests], scope)
        elif isinstance(node, ast.If | ast.While):
            tests = [*tests, node.test]
        elif isinstance(node, ast.Match):
            tests = [*tests, node.subject]
        elif isinstance(node, ast.Return) or _is_yield(node):
            # A function stands for what it gives, and not for the time that it only logs.
            self._note(scope.rstrip("@:"), [node, *tests], scope)
        for target, value in self._settings(node):
            is_local = target == SEEDING or (target.isidentifier() and target not in shared)
            if target:
                self._note(scope + target if is_local else target, [value, *tests], scope)
        if isinstance(node, ast.Expr | ast.Assign) and isinstance(node.value, ast.Call):
            self._uses[scope + SEEDING].add(f"{_last_name(node.value.func)}:{SEEDING}")
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.Try) and isinstance(child, ast.ExceptHandler):
                self._read(child, [*tests, *node.body], scope, shared)
            elif not isinstance(child, ast.expr):
                self._read(child, tests, scope, shared)
            elif not scope:
                lambdas = (inner for inner in ast.walk(child) if isinstance(inner, ast.Lambda))
                self.in_functions.update(*map(_identifiers, lambdas))

    def _note(self, target: str, code: list[ast.AST], scope: str) -> None:
        names = {name for node in code for name in self._mentions(node)}
        self._uses[target] |= names | {scope + name for name in names if name[0].isidentifier()}
        self._code[target] += code
        if target.startswith("environ."):
            self.exported.add(target.removeprefix("environ."))

    def _settings(self, node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
        """Each name that the statement sets or may change, with what it sets it from."""
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from _assigned(target, node.value)
        elif isinstance(node, ast.For):
            yield from _assigned(node.target, node.iter)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            yield from _assigned(node.optional_vars, node.context_expr)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            yield from self._changed_by(node.value)

    def _changed_by(self, call: ast.Call) -> Iterator[tuple[str, ast.AST]]:
        name = _last_name(call.func)
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        words = [str(each.value) for each in call.args if isinstance(each, ast.Constant)]
        if "seed" in name:
            yield from ((SEEDING, argument) for argument in arguments)
        if name == "shuffle" and arguments:
            yield from _assigned(arguments[0], call)
        elif name == "add_argument":
            yield from ((word.lstrip("-").replace("-", "_"), call) for word in words)
        elif name == "setdefault" and words and isinstance(call.func, ast.Attribute):
            yield f"{_last_name(call.func.value)}.{words[0]}", call
        elif isinstance(call.func, ast.Name) and not self._in_library(call.func):
            # One of the project's functions may change its arguments.
            yield from ((each.id, call.func) for each in arguments if isinstance(each, ast.Name))
        elif isinstance(call.func, ast.Attribute) and not self._in_library(call.func):
            yield from ((_last_name(call.func.value), argument) for argument in arguments)

    def _mentions(self, node: ast.AST) -> Iterator[str]:
        library = self._in_library(node)
        if library:
            yield library
            return
        if isinstance(node, ast.Call) and not node.keywords:
            if all(getattr(argument, "value", 0) is None for argument in node.args):
                yield self._in_library(node.func) + "()"  # as of a generator without a seed
        elif isinstance(node, ast.Set | ast.SetComp):
            yield _SET
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name):
            yield _BUILT_IN.get(node.id, node.id)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w+", str(node.value)):
            yield f"{TEXT}{node.value!s}"
        elif isinstance(node, ast.Attribute | ast.Subscript) and _field(node):
            yield _field(node)
            if isinstance(node.value, ast.Name) and not self._in_library(node.value):
                return
        ignores_order = isinstance(node, ast.Compare) or (
            isinstance(node, ast.Call) and _last_name(node.func) in ("sorted", "len")
        )
        for child in ast.iter_child_nodes(node):
            yield from (name for name in self._mentions(child) if name != _SET or not ignores_order)

    def _in_library(self, node: ast.AST) -> str:
        """The full name of what the node spells, if it is a library's. Else it is empty."""
        if isinstance(node, ast.Name) and node.id in self._libraries:
            return LIBRARY + self._libraries[node.id]
        if isinstance(node, ast.Attribute):
            owner = self._in_library(node.value)
            return owner and f"{owner}.{node.attr}"
        return ""


def _all_of(library: str) -> Iterator[tuple[str, str]]:
    """The names that `import *` has taken from it, in full."""
    for name, value in list(getattr(sys.modules.get(library), "__dict__", {}).items()):
        if not name.startswith("_"):
            yield name, value.__name__ if type(value) is ModuleType else f"{library}.{name}"


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, which spends most of its time inside expressions."""
    yield node
    for block in ("body", "orelse", "handlers", "finalbody", "cases"):
        for child in getattr(node, block, ()):
            yield from _statements(child)


def _targets(statement: ast.AST) -> Iterator[ast.AST]:
    """The names, attributes and entries that it assigns to."""
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for target in targets:
            parts = ast.walk(target)
            yield from (part for part in parts if isinstance(getattr(part, "ctx", 0), ast.Store))


def _bound(statements: list[ast.AST]) -> Iterator[str]:
    for node in statements:
        yield from (target.id for target in _targets(node) if isinstance(target, ast.Name))
        if isinstance(node, _Function | ast.ClassDef):
            yield node.name


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.AST]]:
    """Takes an assignment apart, into each name and the part of the value that it gets."""
    if isinstance(target, ast.Tuple | ast.List):
        parts = [value] * len(target.elts)
        if isinstance(value, ast.Tuple) and len(value.elts) == len(parts):
            parts = value.elts
        for each, part in zip(target.elts, parts, strict=True):
            yield from _assigned(each, part)
        return
    name = _last_name(target)
    if name != "environ":
        yield name, value
    if isinstance(target, ast.Attribute | ast.Subscript) and _field(target):
        yield _field(target), value
    if isinstance(value, ast.Call):
        yield from ((f"{name}.{keyword.arg}", keyword.value) for keyword in value.keywords)
    elif isinstance(value, ast.Dict):
        for key, entry in zip(value.keys, value.values, strict=True):
            if isinstance(key, ast.Constant):
                yield f"{name}.{key.value!s}", entry


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript | ast.Starred):
        return _last_name(node.value)
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _field(node: ast.Attribute | ast.Subscript) -> str:
    """Spells `owner.name` and `owner["name"]` alike. It is empty for any other index."""
    name = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
    return f"{_last_name(node.value)}.{name}" if isinstance(name, str) else ""


def _is_yield(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield | ast.YieldFrom)


def _identifiers(tree: ast.AST) -> set[str]:
    return {_last_name(node) for node in ast.walk(tree) if isinstance(node, ast.expr)}


def _shared(function: list[ast.AST]) -> Iterator[str]:
    """Its globals, the attributes that it sets, and what the functions inside it mention."""
    for node in function[1:]:
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield _last_name(node)
        elif isinstance(node, _Function | ast.Lambda):
            yield from _identifiers(node)

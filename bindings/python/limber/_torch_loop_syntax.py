"""Rewrites the loops that a tensor controls, so that they report to a `TracedLoop`.

    while t < limit:              loop = TracedLoop(...)
        ...                       for _ in loop.over(None):
        if done.item():               if loop.ends(loop.negate(loop.test(lambda: t < limit))): break
            break                     ...
                                      if loop.ends(loop.test(lambda: done)): break
                                  loop.finish()

The function's code is replaced for the time of the trace, so this reaches into libraries too.
"""

import ast
import contextlib
import dis
import gc
import linecache
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType

from limber._torch_reads import Line, Read

Loop = ast.For | ast.While

REPORTERS = ("print", "debug", "info", "warn", "warning", "warning_once", "error")


@dataclass(frozen=True)
class Obstacle:
    """Why a loop stays as its example ran."""

    place: str
    hint: str

    def __str__(self) -> str:
        problem = "this loop cannot be kept, so it runs as often as it did on the example"
        return f"{problem}\n  {self.place}\n  hint: {self.hint}"


def is_exit(statement: ast.AST) -> bool:
    match statement:
        case ast.If(body=[ast.Break()], orelse=[]):
            return True
    return False


def leaves_loop(node: ast.AST, kinds: tuple[type, ...] = (ast.Break, ast.Return)) -> bool:
    if isinstance(node, ast.FunctionDef):
        return False
    inner = (ast.Return,) if isinstance(node, Loop) else kinds
    return isinstance(node, kinds) or any(leaves_loop(n, inner) for n in ast.iter_child_nodes(node))


def spans(node: ast.expr | ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def names_in(nodes: Iterable[ast.AST], context: type) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def tests_of(loop: Loop) -> list[ast.expr]:
    tests = [n.test for n in ast.walk(loop) if isinstance(n, ast.If) and leaves_loop(n)]
    return [*tests, loop.test] if isinstance(loop, ast.While) else tests


def flags_of(loop: Loop) -> set[str]:
    """The variables that the loop both assigns and tests."""
    tested = names_in((node for test in tests_of(loop) for node in ast.walk(test)), ast.Load)
    return tested & names_in(ast.walk(loop), ast.Store)


def setting(statement: ast.AST, flags: set[str]) -> tuple[str, ast.expr, bool | None] | None:
    """Of `flag = x` and of `if x: flag = True`: the flag, x, and the latter's constant."""
    match statement:
        case ast.Assign([ast.Name(flag)], value) if flag in flags:
            return flag, value, None
        case ast.If(test, [ast.Assign([ast.Name(flag)], ast.Constant(bool(constant)))], []):
            return (flag, test, constant) if flag in flags else None
    return None


def stops_loop(statement: ast.stmt, flags: set[str]) -> bool:
    """Whether it may leave the loop, or sets a flag to a constant."""
    assignments = (found for node in ast.walk(statement) if (found := setting(node, flags)))
    return leaves_loop(statement) or any(isinstance(x, ast.Constant) for _, x, _ in assignments)


def deciders_of(loop: Loop) -> list[ast.expr]:
    """The expressions that decide when the loop stops."""
    flags = flags_of(loop)
    branches = [n.test for n in ast.walk(loop) if isinstance(n, ast.If) and stops_loop(n, flags)]
    values = [found[1] for part in loop.body if (found := setting(part, flags))]
    return tests_of(loop) + branches + values


def controlling(reads: Sequence[Read], code: CodeType, loop: Loop) -> set[Read]:
    """Those of the reads that decide how often the loop runs."""

    def are_in(lines: Sequence[Line], nodes: Sequence[ast.expr]) -> bool:
        return any(line.code is code and spans(n, line.number) for line in lines for n in nodes)

    deciders, bounds = deciders_of(loop), [loop.iter] if isinstance(loop, ast.For) else []
    return {r for r in reads if are_in(r.stack, deciders) or are_in(r.stack[:1], bounds)}


def counter_of(statement: ast.AST) -> str | None:
    """The n of `n += 1` or `n = n + 1`."""
    match statement:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub(), ast.Constant(int())):
            return name
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(old), _, ast.Constant(int()))):
            return name if name == old else None
    return None


def list_of(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Name(name), "append")):
            return name
    return None


def measured_by(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("len"), [ast.Name(name)]):
            return name
    return None


class KeepTensors(ast.NodeTransformer):
    """Takes the conversions to Python's numbers out of a bound or a test."""

    def __init__(self, handle: str) -> None:
        self.handle = handle

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(tensor, "item"), []):
                return tensor
            case ast.Call(ast.Name("bool" | "float" | "int" | "len" as name), [_]):
                node.func = ast.parse(f"{self.handle}.as_{name}", mode="eval").body
        return node


class CountOnCopies(ast.NodeTransformer):
    """Once a counter is a tensor, `+=` would also step each variable that was set to it."""

    def __init__(self, handle: str) -> None:
        self.handle = handle

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        if (name := counter_of(node)) is None:
            return [node]
        return [*parse(f"if {name!r} in {self.handle}.lifted: {name} = {name}.clone()", node), node]


class LoopWriter:
    """Writes the replacement of one loop."""

    def __init__(self, function: ast.AST, loop: Loop) -> None:
        self.loop = loop
        self.handle = f"_limber_loop_{loop.lineno}"
        inside = list(ast.walk(loop))
        self.lists = {name for node in inside if (name := list_of(node))}
        self.counters = {name for node in inside if (name := counter_of(node))}
        self.flags = flags_of(loop)
        self.assigned = names_in(inside, ast.Store)
        outside = set(ast.walk(function)) - set(inside)
        self.read_outside = names_in(outside, ast.Load)
        subscripts = (n.value for n in ast.walk(function) if isinstance(n, ast.Subscript))
        self.indexed = names_in(subscripts, ast.Load)
        tests = {node for test in tests_of(loop) for node in ast.walk(test)}
        others = set(ast.walk(function)) - tests
        self.measured = {name for node in others if (name := measured_by(node))}

    def keeping_tensors(self, node: ast.expr) -> str:
        return ast.unparse(KeepTensors(self.handle).visit(node))

    def steps(self, node: ast.expr) -> str:
        match node:
            case ast.Call(ast.Name("range"), bounds, []):
                return f"{self.handle}.range({', '.join(map(self.keeping_tensors, bounds))})"
            case ast.Call(ast.Name("enumerate" | "reversed" as name), [inner], []):
                return f"{self.handle}.steps({self.steps(inner)}).{name}()"
            case ast.Call(ast.Name("zip"), parts):
                return f"{self.handle}.zip({', '.join(map(self.steps, parts))})"
            case ast.Call(ast.Attribute(owner, "unbind"), args, keywords):
                tensor = [] if ast.unparse(owner) == "torch" else [owner]
                operands = ", ".join(map(ast.unparse, [*tensor, *args, *keywords]))
                return f"{self.handle}.unbind({operands})"
        return ast.unparse(node)

    def condition(self, node: ast.expr, holds: bool) -> str:
        """Whether the truth of the node is `holds`."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self.condition(operand, not holds)
            case ast.BoolOp(op, values):
                is_and = isinstance(op, ast.And)
                parts = ", ".join(f"lambda: {self.condition(v, is_and)}" for v in values)
                text, is_negated = f"{self.handle}.all({parts})", is_and != holds
            case _:
                varies = bool(names_in(ast.walk(node), ast.Load) & (self.assigned | self.lists))
                text = f"{self.handle}.test(lambda: {self.keeping_tensors(node)}, {varies})"
                is_negated = not holds
        return f"{self.handle}.negate({text})" if is_negated else text

    def exits(self, node: ast.expr, holds: bool) -> list[ast.stmt]:
        """One for each alternative, so that the later ones are not evaluated without need."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) == holds:
            return [exit for value in node.values for exit in self.exits(value, holds)]
        return parse(f"if {self.handle}.ends({self.condition(node, holds)}): break", node)

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.If) and is_exit(node):
            return self.exits(node.test, True)
        if (found := setting(node, self.flags)) is None:
            return [node]
        flag, value, constant = found
        if isinstance(value, ast.BoolOp) and constant is None:
            return parse(f"{flag} = {self.condition(value, True)}", node)
        if constant is None:
            return parse(f"{flag} = {self.handle}.flag(lambda: {ast.unparse(value)})", node)
        return parse(
            f"{flag} = {flag} {'|' if constant else '&'} {self.condition(value, constant)}", node
        )

    def write(self, place: str) -> list[ast.stmt]:
        loop, handle = self.loop, self.handle
        if isinstance(loop, ast.For):
            target, steps, body = ast.unparse(loop.target), self.steps(loop.iter), []
        else:
            target, steps, body = f"{handle}_step", "None", self.exits(loop.test, False)
        CountOnCopies(handle).visit(loop)
        for part in loop.body:
            body += self.statement(part)
        lifted = [(name, "int") for name in self.counters] + [(name, "bool") for name in self.flags]
        names = self.assigned, self.read_outside, self.lists, self.indexed, self.measured
        results = sorted(self.assigned & self.read_outside)
        lines = [
            f"from limber._torch_loops import Names as {handle}_names, TracedLoop as {handle}",
            f"{handle} = {handle}({place!r}, {handle}_names(*{list(map(sorted, names))}))",
            *(f"if {handle}.holds({n!r}, {t!r}): {n} = {handle}.take({n!r})" for n, t in lifted),
            f"for {target} in {handle}.over({steps}): pass",
            *(f"if {handle}.shares({n!r}): {n} = {n}.detach()" for n in results),
            f"{handle}.finish()",
        ]
        statements = parse("\n".join(lines), loop)
        next(part for part in statements if isinstance(part, ast.For)).body = body
        return statements


def parse(text: str, source: ast.expr | ast.stmt) -> list[ast.stmt]:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, source)
    return tree.body


class FunctionRewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType, function: ast.AST, rewrites: "Rewrites") -> None:
        self.code, self.function, self.rewrites = code, function, rewrites
        self.has_changed = False
        self.counters: set[str] = set()  # Of the loops around, which have become tensors.

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if not isinstance(node, Loop):
            return self.generic_visit(node)
        reads = controlling(self.rewrites.reads, self.code, node)
        header = node.iter if isinstance(node, ast.For) else node.test
        if not reads and not self.counters & names_in(ast.walk(header), ast.Load):
            return self.generic_visit(node)
        place = str(Line(self.code, node.lineno))
        self.rewrites.loop_of.update(dict.fromkeys(reads, place))
        if tests_of(node):
            self.rewrites.tested.add(place)
        flags = flags_of(node)
        others = (part for part in node.body if not is_exit(part) and not setting(part, flags))
        if node.orelse or any(stops_loop(part, flags) for part in others):
            hint = "leave it only by a plain `if condition: break` in its body, with no `else`"
            self.rewrites.obstacles.append(Obstacle(place, hint))
            return self.generic_visit(node)
        self.has_changed = True
        writer = LoopWriter(self.function, node)
        around = self.counters
        targets = ast.walk(node.target) if isinstance(node, ast.For) else ()
        self.counters = around | writer.counters | names_in(targets, ast.Store)
        self.generic_visit(node)
        self.counters = around
        return writer.write(place)


def source_of(code: CodeType) -> ast.Module:
    """The whole file, or nothing if it is not at hand."""
    try:
        return ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # It has been edited since it ran.
        return ast.parse("")


def is_report(node: ast.AST) -> bool:
    """Whether it is a statement that can only raise, print or log."""
    match node:
        case ast.If(body=body, orelse=[]):
            return all(map(is_report, body))
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in REPORTERS
    return isinstance(node, ast.Assert | ast.Raise)


def only_reports(line: Line) -> bool:
    nodes = ast.walk(source_of(line.code))
    return any(is_report(n) and spans(n, line.number) for n in nodes if isinstance(n, ast.stmt))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


class Rewrites:
    """New code for each function that has a loop under the control of these reads."""

    def __init__(self, reads: Sequence[Read]) -> None:
        self.codes: dict[CodeType, CodeType] = {}
        self.obstacles: list[Obstacle] = []
        self.loop_of: dict[Read, str] = {}  # The place of the loop that a read controls.
        self.tested: set[str] = set()  # The places of the loops that stop on a condition.
        self.reads = list(dict.fromkeys(reads))
        for code in dict.fromkeys(line.code for read in reads for line in read.stack):
            self.add(code)

    def add(self, code: CodeType) -> None:
        def starts_here(function: ast.FunctionDef) -> bool:
            first = function.decorator_list[0] if function.decorator_list else function
            return first.lineno == code.co_firstlineno

        # The whole file is compiled, so that the function has the closure that it had.
        tree = source_of(code)
        if not tree.body:
            self.give_up_on(code)
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        if (function := next(filter(starts_here, functions), None)) is None:
            return
        rewriter = FunctionRewriter(code, function, self)
        rewriter.visit(function)
        if rewriter.has_changed:
            whole = compile(ast.fix_missing_locations(tree), code.co_filename, "exec")
            self.codes[code] = next(
                new
                for new in codes_in(whole)
                if (new.co_name, new.co_firstlineno) == (code.co_name, code.co_firstlineno)
            )

    def give_up_on(self, code: CodeType) -> None:
        """Without the source, any read in a function that has a loop may be what ends it."""
        jumps = (op for op in dis.get_instructions(code) if op.opcode in dis.hasjrel + dis.hasjabs)
        reads = [read for read in self.reads if read.stack[0].code is code]
        if reads and any(jump.argval < jump.offset for jump in jumps):
            place = str(reads[0].stack[0])
            self.loop_of.update(dict.fromkeys(reads, place))
            self.tested.add(place)
            self.obstacles.append(
                Obstacle(place, "define it in a file, so that its source is at hand")
            )

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for function in gc.get_referrers(*self.codes):
                if isinstance(function, FunctionType) and function.__code__ in self.codes:
                    undo.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = self.codes[function.__code__]
            yield

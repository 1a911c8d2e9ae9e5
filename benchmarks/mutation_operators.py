"""Generates mutants: copies of a source file with one small change inside a function."""

import ast
import gc
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

_OPERATOR_PAIRS = ((ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.In, ast.NotIn))
_REPLACEMENT_OPERATORS: dict[type[ast.cmpop], type[ast.cmpop]] = {
    old: new for pair in _OPERATOR_PAIRS for old, new in (pair, pair[::-1])
}


@dataclass(frozen=True, slots=True)
class Mutant:
    """Replaces the node `original`, in the module `tree` that was parsed from `path`."""

    path: Path
    tree: ast.Module
    original: ast.expr | ast.stmt
    replacement: ast.expr | ast.stmt

    def __str__(self) -> str:
        original, replacement = (
            " ".join(ast.unparse(it).split()) for it in (self.original, self.replacement)
        )
        return f"{self.path.name}:{self.original.lineno}: {original:.100} => {replacement:.60}"

    def install(self) -> None:
        """Replace the code of the module's functions in this process. This cannot be undone."""
        original, replacement = self.original, ast.copy_location(self.replacement, self.original)

        class Replacer(ast.NodeTransformer):
            """Substitutes `replacement` for `original`."""

            def visit(self, node: ast.AST) -> ast.AST:
                return replacement if node is original else self.generic_visit(node)

        Replacer().visit(self.tree)
        module_code = compile(self.tree, self.path, "exec", dont_inherit=True)
        new_code = {(code.co_qualname, code.co_firstlineno): code for code in _walk_code(module_code)}
        for function in gc.get_objects():
            if type(function) is FunctionType and is_same_file(function.__code__, self.path):
                old = function.__code__
                new = new_code.get((old.co_qualname, old.co_firstlineno))
                if new and new.co_freevars == old.co_freevars and new.co_flags == old.co_flags:
                    function.__code__ = new


def is_same_file(code: CodeType, path: Path) -> bool:
    return code.co_filename.endswith(path.name) and Path(code.co_filename).resolve() == path


def list_mutants(path: Path) -> list[Mutant]:
    """Return every mutant of `path`, in source order. Constructors are excluded: most only store arguments."""
    tree = ast.parse(path.read_text())
    nodes = {
        node: None
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and function.name != "__init__"
        for statement in function.body
        for node in ast.walk(statement)
        if isinstance(node, ast.expr | ast.stmt)
    }
    mutants = [Mutant(path, tree, node, new) for node in nodes for new in _list_replacements(node)]
    return sorted(mutants, key=lambda mutant: mutant.original.lineno)


def _list_replacements(node: ast.AST) -> Sequence[ast.expr | ast.stmt]:
    match node:
        case ast.Compare(ops=[first, *others]) if type(first) in _REPLACEMENT_OPERATORS:
            return [replace(node, ops=[_REPLACEMENT_OPERATORS[type(first)](), *others])]
        case ast.BoolOp(values=operands):
            return operands
        case ast.BinOp(left=operand, right=ast.Constant(value=1)):
            return [operand]
        case (
            ast.Expr(value=ast.Call() | ast.Await())
            | ast.Assign(targets=[ast.Attribute() | ast.Subscript(), *_])
            | ast.AugAssign()
            | ast.Raise()
        ):
            return [ast.Pass()]
    return []


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)

"""What can be told of a Python model from its source, without running any of it."""

import ast
import warnings
from pathlib import Path

from headrace.core.errors import OperatorError

_CLASS = "TritonPythonModel"


def parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes(), path)
            # Some faults, such as a `return` outside a function, are the compiler's to find.
            compile(tree, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        where = f"{path}, line {error.lineno}" if error.lineno else path
        raise OperatorError(f"{where}: {error.msg}: correct this Python") from None
    except (ValueError, RecursionError, MemoryError):
        raise OperatorError(f"{path}: this is not Python source: replace it") from None
    except OSError as error:
        raise OperatorError(f"cannot read {path}: {error.strerror}") from None
    return tree


def may_have_method(tree: ast.Module, method: str) -> bool:
    """False only where it is certain that TritonPythonModel lacks it."""
    if not any(map(_binds_class, ast.walk(tree))):
        return False
    classes = [n for n in ast.walk(tree) if isinstance(n, ast.ClassDef) and n.name == _CLASS]
    is_plain = classes and not any(c.bases or c.keywords or c.decorator_list for c in classes)
    return not is_plain or any(method in _names_in(node) for node in ast.walk(tree))


def _binds_class(node: ast.AST) -> bool:
    return not {_CLASS, "*"}.isdisjoint(_names_in(node))


def _names_in(node: ast.AST) -> list[object]:
    return [getattr(node, part, None) for part in ("name", "asname", "id", "attr")]

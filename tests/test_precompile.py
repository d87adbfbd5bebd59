import ast
from pathlib import Path

import dpu
from dpu.method.core import compiled
from dpu.precompile import import_loops


def is_loop(node):
    decorators = getattr(node, "decorator_list", ())
    return any(ast.unparse(each) in ("compiled", "in_place") for each in decorators)


def test_every_loop_that_python_calls_is_compiled_ahead():
    """One that fails here needs `Vector`s for its arguments: see the docstring of `compiled`."""
    package, called, defined = Path(dpu.__file__).parent, set(), set()
    ahead = {(loop.__module__, loop.__name__) for loop in import_loops()}
    for path in package.rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        body = ast.parse(path.read_bytes()).body
        defined |= {(module, node.name) for node in body if is_loop(node)}
        homes = {}  # the module that each imported name comes from
        for node in (it for each in body if not is_loop(each) for it in ast.walk(each)):
            if isinstance(node, ast.ImportFrom):
                homes |= {alias.name: node.module for alias in node.names}
            elif isinstance(node, ast.Name):
                called.add((homes.get(node.id, module), node.id))
            elif isinstance(node, ast.Attribute) and isinstance(owner := node.value, ast.Name):
                called.add((f"{homes.get(owner.id)}.{owner.id}", node.attr))
    known = {(loop.__module__, loop.__name__) for loop in compiled.loops}
    assert defined == {loop for loop in known if loop[0].startswith("dpu.")}
    assert called & defined == ahead & defined

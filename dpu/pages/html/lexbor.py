"""Lets compiled loops call lexbor, the C library inside selectolax.

These are functions of its public interface, so nothing here depends on how it lays out a node.
Nodes, attributes and texts are addresses, which are valid only while their document lives.
"""

import ctypes
from typing import Any

import numpy as np
import selectolax.lexbor
from llvmlite.binding import add_symbol
from numba import types

from dpu.errors import DpuError
from dpu.method.core.compiled import in_place
from dpu.method.core.rows import Array

_library = ctypes.CDLL(selectolax.lexbor.__file__)
missing: list[str] = []  # the functions that this build of selectolax does not export


def check_functions() -> None:
    """Raise if a function is missing, since a loop that called it would end the process.

    The Linux and macOS wheels of selectolax 1.0 export them all, but another build may hide them.
    """
    if missing:
        raise DpuError(
            f"This build of selectolax hides lexbor's {missing[0]}, so dpu cannot read HTML; "
            "install its wheel: pip install --force-reinstall --only-binary :all: selectolax."
        )


def _bind(name: str, arguments: int, result: Any = types.intp, library: Any = _library) -> Any:
    if not (function := getattr(library, name, None)):
        missing.append(name)
        function = ctypes.CDLL(None).abort  # A loop is linked even if it is only compiled ahead.
    add_symbol(f"dpu_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(f"dpu_{name}", result(*[types.intp] * arguments))


tag_of = _bind("lxb_dom_node_tag_id_noi", 1)
first_child = _bind("lxb_dom_node_first_child_noi", 1)
next_sibling = _bind("lxb_dom_node_next_noi", 1)
parent_of = _bind("lxb_dom_node_parent_noi", 1)
first_attribute = _bind("lxb_dom_element_first_attribute_noi", 1)
next_attribute = _bind("lxb_dom_element_next_attribute_noi", 1)
# The second argument of these three is where to put the length.
text_of = _bind("lxb_dom_node_text_content", 2)
value_of = _bind("lxb_dom_attr_value_noi", 2)
name_of = _bind("lxb_dom_attr_qualified_name", 2, types.CPointer(types.uint8))
# These two are the C library's, which reads many bytes at a time.
copy = _bind("memcpy", 3, library=ctypes.CDLL(None))
find_byte = _bind("memchr", 3, library=ctypes.CDLL(None))


@in_place
def address_of(array: Array) -> int:
    return int(np.intp(array.ctypes.data))

"""Low-level operations for rules. Each has a Python form, and a form that emits LLVM code."""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import (
    get_cython_function_address,
    intrinsic,
    lower_builtin,
    overload,
    type_callable,
)

from coopenvs.core.linking import INLINE_OPTIONS


def load_blas_routine(name: str) -> Callable[..., None]:
    """Return a BLAS routine of SciPy as a rule that takes arrays and typed NumPy scalars."""
    from scipy.linalg import cython_blas  # slow to import, and only networks need it

    # The capsule's name is the C signature. An ILP64 build of SciPy declares other integers there.
    if ", int *, " not in (signature := repr(cython_blas.__pyx_capi__[name])):
        raise ImportError(
            f"Networks need a SciPy whose BLAS takes 32-bit integers, but {name} is {signature}: "
            "install SciPy from PyPI"
        )
    address, symbol = get_cython_function_address("scipy.linalg.cython_blas", name), f"blas_{name}"
    binding.add_symbol(symbol, address)  # cached code can store a symbol, but not an address

    def call_routine(*args: Any) -> None:
        arrays = [np.asarray(argument) for argument in args]
        routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)
        routine(*(array.ctypes.data for array in arrays))

    def emit_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Any
    ) -> None:
        pointers = [
            context.make_array(numba_type)(context, builder, value).data
            if isinstance(numba_type, numba.types.Array)
            else cgutils.alloca_once_value(builder, value)
            for numba_type, value in zip(
                signature.args[0], cgutils.unpack_tuple(builder, values[0])
            )
        ]
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, symbol), pointers
        )

    native: Any = intrinsic(lambda _, args: (numba.void(args), emit_call))
    overload(call_routine, jit_options=INLINE_OPTIONS)(lambda *args: lambda *args: native(args))
    call_routine.__qualname__ = symbol  # the cache key identifies an intrinsic by its name
    return call_routine


def slice_prefix(values: np.ndarray, count: int) -> np.ndarray:
    """Return `values[:count]` without clamping. A constant `count` lets loops over it unroll."""
    return values[:count]


@type_callable(slice_prefix)
def _infer_slice_prefix(context: object) -> Any:
    return lambda values, count: values


@lower_builtin(slice_prefix, numba.types.Array, numba.types.Integer)
def _lower_slice_prefix(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any
) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    array.nitems = context.cast(builder, arguments[1], signature.args[1], numba.types.intp)
    array.shape = builder.insert_value(array.shape, array.nitems, 0)
    return array._getvalue()


def copy_bytes(source: np.ndarray, target: np.ndarray, count: int) -> None:
    """Copy `count` entries between byte arrays. A constant `count` gives one instruction."""
    target[:count] = source[:count]


@type_callable(copy_bytes)
def _infer_copy_bytes(context: object) -> Any:
    return lambda source, target, count: numba.types.none


@lower_builtin(copy_bytes, numba.types.Array, numba.types.Array, numba.types.Integer)
def _lower_copy_bytes(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any
) -> Any:
    source, target = (
        context.make_array(numba_type)(context, builder, array).data
        for numba_type, array in zip(signature.args[:2], arguments)
    )
    cgutils.raw_memcpy(builder, target, source, arguments[2], 1)
    return context.get_dummy_value()


def clear_bytes(values: np.ndarray, offset: int) -> None:
    """Set the bytes of a contiguous array to zero, from `offset` on."""
    values.view(np.uint8)[offset:] = 0


@type_callable(clear_bytes)
def _infer_clear_bytes(context: object) -> Any:
    return lambda values, offset: numba.types.none


@lower_builtin(clear_bytes, numba.types.Array, numba.types.Integer)
def _lower_clear_bytes(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any
) -> Any:
    array_type, offset = signature.args[0], arguments[1]
    array = context.make_array(array_type)(context, builder, arguments[0])
    item_size = offset.type(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    size = builder.sub(builder.mul(array.nitems, item_size), offset)
    cgutils.memset(builder, cgutils.pointer_add(builder, array.data, offset), size, 0)
    return context.get_dummy_value()


def cast_tuple(values: tuple[Any, ...], dtype: type[np.number]) -> tuple[Any, ...]:
    """Convert each item to `dtype`, so that compiled code can loop over the tuple."""
    return tuple(map(dtype, values))


@type_callable(cast_tuple)
def _infer_cast_tuple(context: object) -> Any:
    return lambda values, dtype: numba.types.UniTuple(dtype.instance_type, len(values))


@lower_builtin(cast_tuple, numba.types.BaseTuple, numba.types.NumberClass)
def _lower_cast_tuple(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any
) -> Any:
    pairs = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0])
    items = [context.cast(builder, *pair, signature.return_type.dtype) for pair in pairs]
    return context.make_tuple(builder, signature.return_type, items)

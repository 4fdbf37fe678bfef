"""Read pickled arrays and tensors without running anything.

The opcodes are interpreted here: nothing is imported, and only the constructors below have a
meaning. Array data goes to a temporary file, so memory holds only the structure.
"""

import io
import math
import os
import pickletools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.data.blocks import BLOCK_BYTES, MAX_SAMPLE_BYTES, check_unpacked_size
from tinykiln.ir.tensor import Array, Shape

# A sample takes 30 to 150 opcodes, and at least a few bytes of the archive.
FREE_OPCODES = 500_000
OPCODES_PER_BYTE = 20
MAX_OPCODES = 100_000_000
LONGEST_KEPT = 256
TORCH_MAGIC = 0x1950A86A20F9469CFC6C

_STORAGE_TYPES = {
    "Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Short": "<i2",
    "Char": "i1", "Byte": "u1", "Bool": "?",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("INT", "LONG", "FLOAT", "UNICODE", "BYTES", "BYTEARRAY")


@dataclass(slots=True)
class Span:
    """Bytes of the temporary file."""

    start: int = 0
    size: int = 0


@dataclass(slots=True)
class Dtype:
    code: str


@dataclass(slots=True)
class LazyArray:
    """Strides and the offset count elements. An array of Python objects has only `items`."""

    data: Span = field(default_factory=Span)
    dtype: str = "u1"
    shape: Shape = ()
    strides: Shape = ()
    offset: int = 0
    items: list[Any] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, slots=True)
class Global:
    name: str


class _Bounded:
    """A stream that refuses absurd reads, and counts what it has unpacked."""

    def __init__(self, file: IO[bytes], unpickler: "Unpickler") -> None:
        self.file, self.unpickler = file, unpickler

    def read(self, size: int) -> bytes:
        if size > MAX_SAMPLE_BYTES:
            raise ValueError(f"one value has {size:,} bytes, and the limit is {MAX_SAMPLE_BYTES:,}")
        self.unpickler.count_bytes(size)
        return self.file.read(size)

    def readline(self) -> bytes:
        return self.file.readline(LONGEST_KEPT)


@contextmanager
def open_unpickler(what: str, packed_bytes: int) -> Iterator["Unpickler"]:
    with tempfile.TemporaryFile(buffering=0) as spool:
        yield Unpickler(what, packed_bytes, spool)


class Unpickler:
    def __init__(self, what: str, packed_bytes: int, spool: IO[bytes]) -> None:
        self.what, self.packed_bytes, self.spool = what, packed_bytes, spool
        self.opcodes_left = min(FREE_OPCODES + OPCODES_PER_BYTE * packed_bytes, MAX_OPCODES)
        self.unpacked_bytes = 0
        self.storages: dict[str, Span] = {}
        """By the key that torch refers to them with."""
        self.storage_types: dict[str, str] = {}

    def refusal(self, cause: object) -> InputError:
        return InputError(
            f"Cannot read {self.what}: {cause}. Nothing in it was run. It may hold only lists, "
            "tuples, numbers, text, NumPy arrays and plain torch tensors; or save it as NPZ."
        )

    def count_bytes(self, size: int) -> None:
        self.unpacked_bytes += size
        check_unpacked_size(self.what, self.packed_bytes, self.unpacked_bytes)

    def keep(self, data: bytes) -> Span:
        start = self.spool.seek(0, os.SEEK_END)
        self.spool.write(data)
        return Span(start, len(data))

    def keep_from(self, file: IO[bytes], size: int) -> Span:
        self.count_bytes(size)
        start = self.spool.seek(0, os.SEEK_END)
        while (left := size - (self.spool.tell() - start)) > 0:
            if not self.keep(file.read(min(left, BLOCK_BYTES))).size:
                raise EOFError("it ends within a tensor")
        return Span(start, size)

    def _bytes(self, span: Span) -> bytes:
        return os.pread(self.spool.fileno(), span.size, span.start)

    def read(self, array: LazyArray) -> Array:
        if array.items is not None:
            raise self.refusal("an array holds Python objects")
        dtype = np.dtype(array.dtype)
        if not array.nbytes:
            return np.empty(array.shape, dtype)
        reach = 1 + sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True))
        if (array.offset + reach) * dtype.itemsize > array.data.size:
            raise self.refusal("an array is larger than its data")
        span = Span(array.data.start + array.offset * dtype.itemsize, reach * dtype.itemsize)
        strides = [step * dtype.itemsize for step in array.strides]
        return np.ndarray(array.shape, dtype, self._bytes(span), strides=strides).copy()

    def load(self, file: IO[bytes]) -> Any:
        """One pickle, or what torch.save wrote before it used zip files."""
        try:
            value = self._run(file)
            return self._load_old_torch(file) if value == TORCH_MAGIC else value
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise self.refusal(str(error)[:200] or "it is damaged") from error

    def _load_old_torch(self, file: IO[bytes]) -> Any:
        outer, self.storages = self.storages, {}
        _version, _system, value, keys = (self._run(file) for _ in range(4))
        for key in keys:
            size = (
                int.from_bytes(file.read(8), "little") * np.dtype(self.storage_types[key]).itemsize
            )
            kept, storage = self.keep_from(file, size), self.storages[_text(key)]
            storage.start, storage.size = kept.start, kept.size
        self.storages = outer
        return value

    def _run(self, file: IO[bytes]) -> Any:
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[Any, Any] = {}

        def pop(count: int | None = None) -> list[Any]:
            """The top `count` values, or those since the last mark."""
            start = marks.pop() if count is None else len(stack) - count
            values, stack[start:] = stack[start:], []
            return values

        for opcode, argument, _ in pickletools.genops(_Bounded(file, self)):  # type: ignore[arg-type]
            self.opcodes_left -= 1
            if self.opcodes_left < 0:
                raise ValueError("it unpacks to far more objects than its size accounts for")
            match name := opcode.name:
                case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case "MARK":
                    marks.append(len(stack))
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(pop(int(name[5:]) if name[5:] else None)))
                case "EMPTY_LIST" | "EMPTY_DICT":
                    stack.append([] if name == "EMPTY_LIST" else {})
                case "APPEND" | "APPENDS":
                    values = pop(1 if name == "APPEND" else None)
                    stack[-1].extend(values)
                case "SETITEM" | "SETITEMS":
                    values = pop(2 if name == "SETITEM" else None)
                    stack[-1].update(zip(map(_text, values[::2]), values[1::2], strict=True))
                case "GLOBAL":
                    stack.append(self._global(*str(argument).split(" ")))
                case "STACK_GLOBAL":
                    stack.append(self._global(*map(_text, pop(2))))
                case "REDUCE":
                    function, arguments = pop(2)
                    stack.append(self._constructors[function.name](self, *arguments))
                case "BUILD":
                    self._build(stack.pop(), stack[-1])
                case "BINPERSID":
                    stack.append(self._storage(*stack.pop()))
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case _ if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name])
                case _ if any(kind in name for kind in _LITERALS):
                    stack.append(self._literal(argument))
                case _:
                    raise ValueError(f"it uses the pickle instruction {name}")
        return stack.pop()

    def _literal(self, value: Any) -> Any:
        if isinstance(value, str) and len(value) > LONGEST_KEPT:
            value = value.encode("latin-1")  # how protocol 2 spells bytes
        return self.keep(bytes(value)) if isinstance(value, bytes | bytearray) else value

    def _global(self, module: str, name: str) -> Global:
        full = f"{module.replace('numpy.core', 'numpy._core')}.{name}"
        is_storage = module == "torch" and name.removesuffix("Storage") in _STORAGE_TYPES
        if not (full in self._constructors or is_storage or full == "numpy.ndarray"):
            raise ValueError(f"it refers to {module}.{name}")
        return Global(full)

    def _storage(self, _tag: Any, kind: Global, key: Any, *_: Any) -> LazyArray:
        dtype = _STORAGE_TYPES[kind.name.removeprefix("torch.").removesuffix("Storage")]
        self.storage_types[_text(key)] = dtype
        return LazyArray(self.storages.setdefault(key, Span()), dtype)

    def _build(self, state: Any, target: Any) -> None:
        if isinstance(target, Dtype):
            target.code = np.dtype(target.code).newbyteorder(">" if state[1] == ">" else "<").str
            return
        _version, shape, dtype, is_fortran, data = state
        if isinstance(data, list):
            target.items = [self._plain(item) for item in data]
        else:
            array = self._from_buffer(data, dtype, shape, "F" if is_fortran else "C")
            target.data, target.dtype = array.data, array.dtype
            target.shape, target.strides = array.shape, array.strides

    def _plain(self, item: Any) -> Any:
        return self.read(item).item() if isinstance(item, LazyArray) and not item.shape else item

    def _from_buffer(
        self, data: Span, dtype: Dtype, shape: Any, order: str, axes: Any = None
    ) -> Any:
        shape = _whole_numbers(shape)
        if not isinstance(data, Span) or np.dtype(dtype.code).kind not in "biufUS":
            raise ValueError("an array holds neither numbers nor text")
        after = [shape[:n] if order == "F" else shape[n + 1 :] for n in range(len(shape))]
        strides = tuple(map(math.prod, after))
        if axes is not None:
            shape, strides = (tuple(each[axis] for axis in axes) for each in (shape, strides))
        return LazyArray(data, dtype.code, shape, strides)

    def _tensor(self, storage: LazyArray, offset: Any, shape: Any, strides: Any, *_: Any) -> Any:
        if len(shape) != len(strides):
            raise ValueError("a tensor is damaged")
        shape, strides, (offset,) = map(_whole_numbers, (shape, strides, [offset]))
        return LazyArray(storage.data, storage.dtype, shape, strides, offset)

    def _nested(self, data: Span) -> Any:
        """A pickled tensor carries its storage as a small file of its own."""
        return self.load(io.BytesIO(self._bytes(data)))

    def _encode(self, text: str | Span, _encoding: str) -> Span:
        return text if isinstance(text, Span) else self.keep(text.encode("latin-1"))

    _constructors: dict[str, Callable[..., Any]] = {  # noqa: RUF012
        "numpy.dtype": lambda _, code, *__: Dtype(np.dtype(_text(code)).str),
        "numpy._core.multiarray._reconstruct": lambda *_: LazyArray(),
        "numpy._core.multiarray.scalar": lambda self, t, data: self._from_buffer(data, t, (), "C"),
        "numpy._core.numeric._frombuffer": _from_buffer,
        "torch._utils._rebuild_tensor_v2": _tensor,
        "torch._utils._rebuild_parameter": lambda _, tensor, *__: tensor,
        "torch.storage._load_from_bytes": _nested,
        "collections.OrderedDict": lambda _: {},
        "_codecs.encode": _encode,
    }


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a name is not text")
    return value


def _whole_numbers(values: Any) -> Shape:
    if len(values) > 32 or not all(isinstance(n, int) and 0 <= n < 2**48 for n in values):
        raise ValueError("an array's shape is damaged")
    return tuple(values)

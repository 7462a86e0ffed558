"""A consumer of Arrow's C stream interface, which can do what libraries do only now and then."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, addressof, c_char_p, c_int, c_int64, c_void_p


class _Owner(ctypes.Structure):
    def moved(self):
        """A copy, which takes over what this owns."""
        twin = type(self).from_buffer_copy(self)
        self.release = None
        return twin

    def free(self):
        """Calls `release`, without the GIL."""
        CFUNCTYPE(None, c_void_p)(self.release)(addressof(self))
        assert self.release is None


class Schema(_Owner):
    pass


class Array(_Owner):
    def integers(self):
        return (c_int64 * self.length).from_address(self.buffers[1])[:]

    def strings(self):
        ends = (ctypes.c_int32 * (self.length + 1)).from_address(self.buffers[1])
        text = ctypes.string_at(self.buffers[2], ends[-1])
        return [text[ends[row] : ends[row + 1]] for row in range(self.length)]


class Stream(_Owner):
    @staticmethod
    def of(table):
        capsule = table.__arrow_c_stream__()
        signature = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
        pointer_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        return Stream.from_address(pointer_in(capsule, b"arrow_array_stream")).moved()

    def schema(self):
        return self._fill(self.get_schema, Schema())

    def batches(self):
        while (batch := self._fill(self.get_next, Array())).release:
            yield batch

    def _fill(self, function, result):
        assert function(addressof(self), addressof(result)) == 0
        return result


_OWNED = [("release", c_void_p), ("private_data", c_void_p)]
Schema._fields_ = [
    *[(name, c_char_p) for name in ("format", "name", "metadata")],
    *[(name, c_int64) for name in ("flags", "n_children")],
    ("children", POINTER(POINTER(Schema))),
    ("dictionary", c_void_p),
    *_OWNED,
]
Array._fields_ = [
    *[(name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")],
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(Array))),
    ("dictionary", c_void_p),
    *_OWNED,
]
Stream._fields_ = [
    *[(name, CFUNCTYPE(c_int, c_void_p, c_void_p)) for name in ("get_schema", "get_next")],
    ("get_last_error", c_void_p),
    *_OWNED,
]


def exported_paths(table):
    """The bytes of each value in the column "path"."""
    stream, paths = Stream.of(table), []
    for batch in stream.batches():
        paths += batch.children[0].contents.strings()
        batch.free()
    stream.free()
    return paths

#include "bindings/capi/paths.h"

#include <cstring>

namespace briskfs::python {

namespace {

PyObject* close_error = nullptr;

// The bytes of a bytes object or an ASCII str, which need no encoding. Otherwise null data.
std::string_view bytes_of(PyObject* object) {
    if (PyBytes_Check(object)) {
        return {PyBytes_AS_STRING(object), static_cast<std::size_t>(PyBytes_GET_SIZE(object))};
    }
    if (PyUnicode_Check(object) && PyUnicode_IS_COMPACT_ASCII(object)) {
        return {static_cast<const char*>(PyUnicode_DATA(object)),
                static_cast<std::size_t>(PyUnicode_GET_LENGTH(object))};
    }
    return {};
}

const char* message_for(Failure::Kind kind) {
    switch (kind) {
    case Failure::Kind::escape:
        return "Path leads out of the root";
    case Failure::Kind::irregular:
        return "Not a regular file";
    case Failure::Kind::link_cycle:
        return "Link leads back to a directory above it";
    case Failure::Kind::rules_too_large:
        return "Ignore or git configuration file is larger than 4 MiB";
    case Failure::Kind::bad_git_config:
        return "Malformed git configuration";
    default:
        return nullptr;
    }
}

// Null unless it is a call that was queued.
const char* operation_of(Failure::Kind kind) {
    switch (kind) {
    case Failure::Kind::chmod:
        return "chmod";
    case Failure::Kind::chown:
        return "chown";
    case Failure::Kind::utime:
        return "utime";
    case Failure::Kind::rename:
        return "rename";
    default:
        return nullptr;
    }
}

Ref queued_exception(PyObject* type, const Failure& failure) {
    const char* operation = operation_of(failure.kind);
    const Ref reason(PyUnicode_DecodeLocale(std::strerror(failure.error.code), "surrogateescape"));
    const Ref text(failure.error.code == ECANCELED
                       ? PyUnicode_FromFormat("Queued %s left out after a failure", operation)
                       : PyUnicode_FromFormat("Queued %s failed: %U", operation, reason.get()));
    const Ref target =
        failure.target.empty() ? none() : to_python(failure.target, failure.is_target_bytes);
    return Ref(PyObject_CallFunction(type, "iOOOO", failure.error.code, text.get(),
                                     to_python(failure.path, failure.as_bytes).get(), Py_None,
                                     target.get()));
}

Ref make_exception(PyObject* type, platform::Error error, const char* message, PyObject* filename) {
#ifdef _WIN32
    if (message != nullptr) {
        return Ref(PyObject_CallFunction(type, "isOi", 0, message, filename, error.code));
    }
    PyErr_SetExcFromWindowsErrWithFilenameObject(type, error.code, filename);
    PyObject* kind = nullptr;
    PyObject* exception = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&kind, &exception, &traceback);
    PyErr_NormalizeException(&kind, &exception, &traceback);
    Py_XDECREF(kind);
    Py_XDECREF(traceback);
    return Ref(exception);
#else
    const Ref text(PyUnicode_DecodeLocale(message != nullptr ? message : std::strerror(error.code),
                                          "surrogateescape"));
    return Ref(PyObject_CallFunction(type, "iOO", error.code, text.get(), filename));
#endif
}

}  // namespace

PathArgument::PathArgument(PyObject* argument) : object_(PyOS_FSPath(argument)) {
#ifdef _WIN32
    PyObject* text = nullptr;
    PyUnicode_FSDecoder(object_.get(), &text);
    encoded_ = Ref(text);
    wide_.resize(static_cast<std::size_t>(PyUnicode_AsWideChar(text, nullptr, 0)) - 1);
    PyUnicode_AsWideChar(text, wide_.data(), static_cast<Py_ssize_t>(wide_.size()));
    view_ = wide_;
#else
    view_ = bytes_of(object_.get());
    if (view_.data() == nullptr) {
        encoded_ = Ref(PyUnicode_EncodeFSDefault(object_.get()));
        view_ = bytes_of(encoded_.get());
    }
    if (view_.find('\0') != PathView::npos) {
        raise(PyExc_ValueError, "embedded null byte");
    }
#endif
}

bool is_plain_path(PyObject* object) {
    if (!PyUnicode_CheckExact(object) && !PyBytes_CheckExact(object)) {
        return false;
    }
    if (const std::string_view bytes = bytes_of(object); bytes.data() != nullptr) {
        return !bytes.empty() && bytes.find('\0') == std::string_view::npos;
    }
    return PyUnicode_FindChar(object, 0, 0, PY_SSIZE_T_MAX, 1) == -1;
}

Ref plain_path(PyObject* object) {
    static PyObject* const protocol = PyUnicode_InternFromString("__fspath__");
    if (is_plain_path(object)) {
        return Ref::borrow(object);
    }
    if (PyUnicode_Check(object) || PyBytes_Check(object) || PyNumber_Check(object) != 0 ||
        PyObject_HasAttr(reinterpret_cast<PyObject*>(Py_TYPE(object)), protocol) == 0) {
        return {};
    }
    PyObject* result = PyOS_FSPath(object);
    if (result == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
        PyErr_Clear();
        return {};
    }
    Ref path(result);
    return is_plain_path(result) ? std::move(path) : Ref();
}

Ref to_python(PathView path, bool as_bytes) { return to_python({}, path, as_bytes); }

Ref to_python(PathView prefix, PathView name, bool as_bytes) {
    const auto size = static_cast<Py_ssize_t>(prefix.size() + name.size());
    if (!as_bytes && is_ascii(name) && is_ascii(prefix)) {
        Ref text(PyUnicode_New(size, 127));
        auto* out = static_cast<char*>(PyUnicode_DATA(text.get()));
        std::ranges::copy(name, std::ranges::copy(prefix, out).out);
        return text;
    }
    const Path path = Path(prefix).append(name);
#ifdef _WIN32
    Ref text(PyUnicode_FromWideChar(path.data(), size));
    return as_bytes ? Ref(PyUnicode_EncodeFSDefault(text.get())) : std::move(text);
#else
    return Ref(as_bytes ? PyBytes_FromStringAndSize(path.data(), size)
                        : PyUnicode_DecodeFSDefaultAndSize(path.data(), size));
#endif
}

Ref exception_for(platform::Error error, PyObject* filename) {
    Ref exception =
        make_exception(PyExc_OSError, error, nullptr, filename != nullptr ? filename : Py_None);
    if (filename == nullptr) {  // Leaves the None out of `args`, as `os` does.
        const Ref all = attribute(exception.get(), "args");
        check(PyObject_SetAttrString(exception.get(), "args",
                                     Ref(PyTuple_GetSlice(all.get(), 0, 2)).get()));
    }
    return exception;
}

Ref exception_for(const Failure& failure) {
    if (operation_of(failure.kind) != nullptr) {
        return queued_exception(PyExc_OSError, failure);
    }
    const bool is_nameless = failure.path.empty() && failure.kind == Failure::Kind::close;
    const Ref filename = is_nameless ? none() : to_python(failure.path, failure.as_bytes);
    return make_exception(PyExc_OSError, failure.error, message_for(failure.kind), filename.get());
}

Ref fail(const Ref& exception) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception.get());
    return {};
}

void raise(const Ref& exception) {
    static_cast<void>(fail(exception));
    throw Raised{};
}

void raise_any(const std::vector<Failure>& failures) {
    if (failures.empty()) {
        return;
    }
    const Ref all(PyList_New(0));
    for (const Failure& failure : failures) {
        check(PyList_Append(all.get(), exception_for(failure).get()));
    }
    const Failure& first = failures.front();
    Ref exception = exception_for(first);
    if (first.kind == Failure::Kind::close) {
        exception = make_exception(close_error, first.error, nullptr,
                                   attribute(exception.get(), "filename").get());
    } else if (operation_of(first.kind) != nullptr) {
        exception = queued_exception(close_error, first);
    }
    check(PyObject_SetAttrString(exception.get(), "failures", all.get()));
    raise(exception);
}

void bind_errors(PyObject* module) {
    const Ref defaults(Py_BuildValue("{s:()}", "failures"));
    close_error = Ref(PyErr_NewExceptionWithDoc(
                          "briskfs.CloseError",
                          R"(A close that ran in the background failed, or a call queued behind it.

errno and filename are those of the first failure. failures has an OSError for each.

    try:
        briskfs.drain()
    except briskfs.CloseError as error:
        damaged = [failure.filename for failure in error.failures]
)",
                          PyExc_OSError, defaults.get()))
                      .release();
    check(PyModule_AddObjectRef(module, "CloseError", close_error));
}

}  // namespace briskfs::python

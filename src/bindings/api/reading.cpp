// The coarse calls of bulk reading: starting a scan, and stat_many.
#include "bindings/api/lists.h"
#include "bindings/api/scan.h"
#include "bindings/api/table.h"
#include "bindings/capi/listed_stat.h"
#include "bindings/capi/module.h"
#include "bindings/capi/paths.h"
#include "bindings/capi/pybind.h"
#include "bindings/capi/stat_result.h"
#include "core/stat/stat_many.h"

namespace briskfs::python {

namespace {

py::object scan(py::handle root, bool stat, bool sort, std::optional<std::size_t> max_depth,
                const py::list& exclude, bool gitignore, bool follow_symlinks, bool same_filesystem,
                py::handle on_error, std::size_t threads) {
    ScanOptions options{stat, sort, gitignore, follow_symlinks, same_filesystem};
    options.max_depth = max_depth.value_or(options.max_depth);
    options.threads = threads;
    for (const py::handle pattern : exclude) {
        options.exclude.emplace_back(PathArgument(pattern.ptr()).view());
    }
    return to_object(start_scan(root.ptr(), std::move(options), on_error.ptr()));
}

py::object stat_many(const py::tuple& paths, std::optional<int> dir_fd, bool follow_symlinks,
                     py::handle on_error, std::size_t threads) {
    events::before_reading();
    const Owned<StatMany> many(
        new StatMany(dir_fd ? platform::Directory::borrow(*dir_fd) : platform::Directory(),
                     static_cast<platform::Follow>(follow_symlinks), threads, paths.size()));
    for (const py::handle path : paths) {
        many->add(PathArgument(path.ptr()).view());
        check(many->size() % items_between_signals == 0 ? PyErr_CheckSignals() : 0);
    }
    many->start();
    // The results are built here while the workers go on.
    py::object results = make_list(many->size(), [](std::size_t /*index*/) { return none(); });
    std::vector<std::pair<std::size_t, platform::Error>> failed;
    for (std::size_t position = 0; position < many->size();) {
        until_done([&](Deadline deadline) { return many->advance(deadline, position + 1); });
        check(PyErr_CheckSignals());
        const std::size_t end = std::min(many->answered(), position + items_between_signals);
        for (; position < end; ++position) {
            const StatMany::Answer answer = many->answer(position);
            if (!answer.error) {
                Ref result = to_bulk_stat(answer.stat, [&] { return many->path(answer.request); });
                PyList_SetItem(results.ptr(), static_cast<Py_ssize_t>(answer.request),
                               result.release());
            } else if (!is_missing(answer.error)) {
                failed.emplace_back(answer.request, answer.error);
            }
        }
    }
    std::ranges::sort(failed, {}, [](const auto& failure) { return failure.first; });
    for (const auto& [request, error] : failed) {
        const Ref exception = exception_for(error, PathArgument(paths[request].ptr()).object());
        if (on_error.is_none()) {
            raise(exception);
        }
        call(on_error.ptr(), exception.get());
        check(PyErr_CheckSignals());
    }
    return results;
}

// The names in each directory, as bytes, or None where that fails.
py::object list_many(const py::list& paths) {
    std::vector<Listing> listings(paths.size());
    std::vector<platform::Error> errors(paths.size());
    for (std::size_t index = 0; index < listings.size(); ++index) {
        listings[index].prefix = PathArgument(paths[index].ptr()).view();
    }
    const Owned<ParallelLoop> loop(new ParallelLoop(Pool::automatic, 4 * warm_stat));
    loop->pool().assume(500us);  // Only slow storage is worth this call.
    loop->start(listings.size(), [&](std::size_t index) {
        auto [directory, error] = platform::Directory().open(
            listings[index].prefix.c_str(), platform::Follow::yes, platform::Purpose::list);
        errors[index] = error ? error : listings[index].read(directory, SIZE_MAX).error;
    });
    until_done([&](Deadline deadline) { return loop->finish(deadline); });
    return make_list(listings.size(), [&](std::size_t index) {
        const auto name = [&](std::size_t at) { return to_python(listings[index].name(at), true); };
        return errors[index] ? none()
                             : Ref::borrow(make_list(listings[index].items.size(), name).ptr());
    });
}

}  // namespace

void bind_reading(PyObject* handle) {
    auto module = py::reinterpret_borrow<py::module_>(handle);
    bind_table(handle);
    module.def("scan", scan);
    module.def("stat_many", stat_many);
    module.def("list_many", list_many);
}

}  // namespace briskfs::python

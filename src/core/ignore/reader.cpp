#include "core/ignore/reader.h"

#include <array>

namespace briskfs::ignore {
namespace {

using platform::Cause;
using platform::Follow;

bool means_absent(platform::Error error, Origin origin) {
    const Cause cause = platform::cause_of(error);
    return cause == Cause::not_found || cause == Cause::not_directory || cause == Cause::link ||
           (cause == Cause::denied && origin == Origin::user);
}

}  // namespace

std::string Reader::read(const Path& path, Origin origin) const {
    std::string text = read_start(path, origin, largest_file + 1);
    if (text.size() > largest_file) {
        reject(path, Failure::Kind::rules_too_large);
        return {};
    }
    return text;
}

std::string Reader::read_start(const Path& path, Origin origin, std::size_t length) const {
    const auto give_up = [&](platform::Error error) {
        if (error && !means_absent(error, origin)) {
            failures.push_back({error, full_path(path)});
        }
        return std::string();
    };
    // Look first: merely opening a FIFO or a device has effects.
    const Follow follow = origin == Origin::work_tree ? Follow::no : Follow::yes;
    const auto facts = directory.examine(path.c_str(), follow, platform::Detail::identity);
    if (facts.error || platform::type_of(facts.value.mode) != platform::Type::regular) {
        return give_up(facts.error);
    }
    const auto file = directory.open_file(path.c_str(), platform::Access::read, follow);
    if (file.error) {
        return give_up(file.error);
    }
    std::string text;
    std::array<char, 8192> buffer;
    while (text.size() < length) {
        const auto count =
            file.value.read(buffer.data(), std::min(buffer.size(), length - text.size()));
        if (count.error) {
            return give_up(count.error);
        }
        if (count.value == 0) {
            break;
        }
        text.append(buffer.data(), count.value);
    }
    return text;
}

platform::Type Reader::type_of(const Path& path) const {
    const auto facts = directory.examine(path.c_str(), Follow::yes, platform::Detail::identity);
    return facts.error ? platform::Type::unknown : platform::type_of(facts.value.mode);
}

Path Reader::full_path(const Path& path) const { return resolve(prefix, path); }

void Reader::reject(const Path& path, Failure::Kind kind) const {
    failures.push_back({platform::error_for(Cause::invalid), full_path(path), kind});
}

Path resolve(PathView base, PathView path) {
    const bool is_rooted = !path.empty() && platform::is_separator(path.front());
    return is_rooted || platform::is_absolute(path) ? Path(path) : join(base, path);
}

}  // namespace briskfs::ignore

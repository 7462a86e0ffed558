#include "core/ignore/repository.h"

#include "core/ignore/reftable.h"
#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

using platform::Type;

std::string read_line(const Reader& reader, const Path& path) {
    std::string text = reader.read(path, Origin::user);
    text.resize(text.find_last_not_of("\r\n") + 1);
    return text;
}

bool is_object_name(std::string_view text) {
    constexpr std::size_t shortest = 40;
    return text.size() >= shortest && text.find_first_not_of("0123456789abcdefABCDEF") >= shortest;
}

// The ref that HEAD names, which is empty if it is detached. None if it is no valid HEAD.
std::optional<std::string> read_head(const Reader& reader, const Path& path) {
    std::string head = read_line(reader, path);
    if (is_object_name(head)) {
        return std::string();
    }
    if (head.starts_with("ref:")) {
        head.erase(0, head.find_first_not_of(" \t", 4));
    } else {
        head = to_slashed_bytes(reader.directory.read_link(path.c_str()).value);
    }
    return head.starts_with("refs/") ? std::optional(head) : std::nullopt;
}

std::uint64_t device_of(const Path& path) {
    return platform::Directory()
        .examine(path.c_str(), platform::Follow::yes, platform::Detail::identity)
        .value.id.device;
}

}  // namespace

std::optional<Repository> repository_at(const Reader& reader) {
    Path git = ascii_path(".git");
    const Type type = reader.type_of(git);
    if (type == Type::regular) {
        constexpr std::string_view label = "gitdir: ";
        const std::string line = read_line(reader, git);
        if (!line.starts_with(label)) {
            return std::nullopt;
        }
        git = to_path(line.substr(label.size()));
    } else if (type != Type::directory) {
        return std::nullopt;
    }
    const auto head = read_head(reader, join(git, ascii_path("HEAD")));
    const Path common =
        resolve(git, to_path(read_line(reader, join(git, ascii_path("commondir")))));
    if (!head || reader.type_of(join(common, ascii_path("objects"))) != Type::directory ||
        reader.type_of(join(common, ascii_path("refs"))) != Type::directory) {
        return std::nullopt;
    }
    return Repository{git, common, *head};
}

std::string current_branch(const Reader& reader, const Repository& repository) {
    // With reftables, the file is only there so that older programs recognise a repository.
    const std::string head = repository.head == "refs/heads/.invalid"
                                 ? head_in_reftables(reader, repository.git_directory)
                                 : repository.head;
    std::string_view branch = head;
    return std::string(take_prefix(branch, "refs/heads/") ? branch : std::string_view());
}

WorkTree work_tree_around(const Path& prefix, const Environment& environment,
                          std::vector<Failure>& failures) {
    const std::uint64_t device = device_of(prefix);
    for (Path top = prefix;;) {
        const auto opened = platform::Directory().open(top.c_str(), platform::Follow::yes,
                                                       platform::Purpose::resolve);
        if (opened.error) {
            break;
        }
        if (auto repository = repository_at({opened.value, top, failures})) {
            return {top, std::move(repository)};
        }
        const auto [parent, name] = split(PathView(top).substr(0, top.size() - 1));
        // The inside of a .git directory belongs to no work tree.
        if (parent.empty() || name == ascii_path(".git")) {
            break;
        }
        top.resize(parent.size());
        if (std::ranges::count(environment.ceilings, top) != 0 ||
            (!environment.crosses_filesystems && device_of(top) != device)) {
            break;
        }
    }
    return {prefix, std::nullopt};
}

}  // namespace briskfs::ignore

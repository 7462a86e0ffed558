// The conditions of `includeIf` that are about the repository's place and branch.
#pragma once

#include "core/ignore/repository.h"

namespace briskfs::ignore {

// The work tree that a configuration is read for.
struct Site {
    const Reader& reader;  // Stands at its top.
    const Environment& environment;
    const std::optional<Repository>& repository;
    const Path& spelling;  // The prefix of its top, with the links through which it was reached.
};

class Conditions {
public:
    explicit Conditions(const Site& site) : site_(site) {}

    // False for an unknown condition. `file` is the one that has it, or empty for the environment.
    [[nodiscard]] bool holds(std::string_view condition, const Path& file);

private:
    [[nodiscard]] std::string real_path(const Path& path) const;
    [[nodiscard]] std::vector<std::string> patterns_for(std::string_view pattern,
                                                        const Path& file) const;

    const Site& site_;
    std::optional<std::string> branch_;  // Looked up when first needed.
};

}  // namespace briskfs::ignore

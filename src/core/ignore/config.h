// The settings that decide what git ignores, gathered from all of its configuration.
#pragma once

#include "core/ignore/glob.h"
#include "core/ignore/repository.h"

namespace briskfs::ignore {

struct Config {
    Path excludes_file;  // Relative to the top of the work tree unless absolute. Empty for none.
    Case letter_case = Case::exact;
};

// `reader` stands at the top of the work tree.
Config load_config(const Reader& reader, const Environment& environment,
                   const std::optional<Repository>& repository);

}  // namespace briskfs::ignore

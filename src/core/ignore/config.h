// The settings that decide what git ignores, gathered from all of its configuration.
#pragma once

#include "core/ignore/condition.h"
#include "core/ignore/glob.h"

namespace briskfs::ignore {

struct Config {
    Path excludes_file;  // Relative to the top of the work tree unless absolute. Empty for none.
    Case letter_case = Case::exact;
};

Config load_config(const Site& site);

}  // namespace briskfs::ignore

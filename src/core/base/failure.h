#pragma once

#include "core/base/path.h"

namespace briskfs {

// An error as a value, so that it can travel from a worker to the caller.
struct Failure {
    enum class Kind : std::uint8_t {
        system,           // Some call failed.
        close,            // close(2) failed.
        escape,           // The path leads out of the root.
        irregular,        // The path names a FIFO, a device or the like.
        link_cycle,       // A followed link leads back to one of its own ancestors.
        rules_too_large,  // An ignore or git configuration file is over the limit of 4 MiB.
        bad_git_config,   // Git would refuse this configuration file.
        // A call that was queued behind a close failed, or was given up after an earlier failure.
        chmod,
        chown,
        utime,
        rename,
    };

    platform::Error error;
    Path path;
    Kind kind = Kind::system;
    bool as_bytes = false;  // The caller gave the path as bytes.
    Path target{};          // Of a rename.
    bool is_target_bytes = false;
};

inline Failure escape(Path path) {
    return {platform::error_for(platform::Cause::denied), std::move(path), Failure::Kind::escape};
}

}  // namespace briskfs

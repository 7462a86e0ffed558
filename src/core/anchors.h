// Lets a scan open each directory relative to its parent, with a bounded set of descriptors.
//
// Opening one name at a time without following links is what keeps a scan inside its tree when a
// directory is swapped for a symlink, and what lets it go deeper than PATH_MAX.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "core/path.h"

namespace briskfs {

class Anchors;
using SharedDirectory = std::shared_ptr<platform::Directory>;

// How to reach one directory.
class Anchor {
public:
    Anchor(Anchors& owner, std::shared_ptr<Anchor> parent, PathView name, platform::Follow follow)
        : owner_(owner), parent_(std::move(parent)), name_(name), follow_(follow) {}
    ~Anchor();
    Anchor(const Anchor&) = delete;
    Anchor& operator=(const Anchor&) = delete;

    [[nodiscard]] Anchor* parent() const { return parent_.get(); }
    [[nodiscard]] const Path& name() const { return name_; }
    [[nodiscard]] platform::Follow follow() const { return follow_; }

    platform::FileId id;  // Set only when links are followed, to find cycles.

private:
    friend class Anchors;
    Anchors& owner_;
    std::shared_ptr<Anchor> parent_;
    Path name_;
    platform::Follow follow_;
    SharedDirectory directory_;
    std::list<Anchor*>::iterator position_;
};

class Anchors {
public:
    Anchors();

    // Holds `directory` open for the children of `anchor`. The root is never let go.
    void keep(Anchor& anchor, SharedDirectory directory);

    // The open directory, reached again from the nearest open ancestor if it was let go.
    platform::Result<SharedDirectory> reach(Anchor& anchor);

    // For when the process is out of descriptors.
    void shrink();

private:
    friend class Anchor;

    std::mutex mutex_;         // Guards the rest, and the directory and position of each anchor.
    std::list<Anchor*> kept_;  // Oldest first.
    std::size_t budget_;
};

}  // namespace briskfs

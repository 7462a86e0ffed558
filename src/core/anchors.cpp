#include "core/anchors.h"

namespace briskfs {

Anchor::~Anchor() {
    if (parent_) {
        const std::lock_guard lock(owner_.mutex_);
        if (directory_) {
            owner_.kept_.erase(position_);
        }
    }
    // Frees the chain of ancestors in a loop, because it can be deeper than the stack.
    thread_local std::shared_ptr<Anchor>* unwinding = nullptr;
    if (unwinding != nullptr) {
        *unwinding = std::move(parent_);
        return;
    }
    std::shared_ptr<Anchor> next = std::move(parent_);
    unwinding = &next;
    while (next) {
        std::exchange(next, nullptr).reset();
    }
    unwinding = nullptr;
}

Anchors::Anchors() : budget_(std::clamp<std::size_t>(platform::descriptor_limit() / 8, 1, 256)) {}

void Anchors::keep(Anchor& anchor, SharedDirectory directory) {
    SharedDirectory evicted;  // Closed after the lock is released.
    const std::lock_guard lock(mutex_);
    if (anchor.directory_) {
        return;
    }
    anchor.directory_ = std::move(directory);
    if (anchor.parent_) {
        anchor.position_ = kept_.insert(kept_.end(), &anchor);
        if (kept_.size() > budget_) {
            evicted = std::move(kept_.front()->directory_);
            kept_.pop_front();
        }
    }
}

platform::Result<SharedDirectory> Anchors::reach(Anchor& anchor) {
    std::vector<Anchor*> closed;
    SharedDirectory directory;
    {
        const std::lock_guard lock(mutex_);
        Anchor* nearest = &anchor;
        for (; !nearest->directory_; nearest = nearest->parent()) {
            closed.push_back(nearest);
        }
        directory = nearest->directory_;
    }
    for (; !closed.empty(); closed.pop_back()) {
        Anchor& step = *closed.back();
        auto opened = directory->open(step.name_.c_str(), step.follow_, platform::Purpose::resolve);
        if (opened.error) {
            return {nullptr, opened.error};
        }
        directory = std::make_shared<platform::Directory>(std::move(opened.value));
        keep(step, directory);
    }
    return {std::move(directory)};
}

void Anchors::shrink() {
    const std::lock_guard lock(mutex_);
    budget_ = 1;
    for (Anchor* anchor : kept_) {
        anchor->directory_.reset();
    }
    kept_.clear();
}

}  // namespace briskfs

// The order of the calls that are queued behind closes, and what a failure does to them.
#include <cerrno>

#include "core/write/closer.h"

namespace briskfs {

using platform::Error;
using platform::FileId;

bool Closer::follow(FollowUp follow_up, const std::function<bool()>& is_current) {
    const FileId id = follow_up.facts.id;
    NewRecord record = new_record(std::move(follow_up.failure), Threads::current(), id);
    Jobs added(1);
    Job& job = added.front();
    job.closing.facts = follow_up.facts;
    job.keys = follow_up.keys;
    *std::ranges::find(job.keys, Key{0}) = key_of(id);
    job.is_ready = false;
    job.is_cache = follow_up.is_cache;
    job.follow_up = std::make_unique<FollowUp>(std::move(follow_up));

    const Lock lock(mutex_);
    PathView name = job.follow_up->path;
    for (const Job& earlier : jobs_) {
        if (earlier.is_given_up) {
            return false;
        }
        if (earlier.is_rename() && earlier.closing.facts.id == id) {
            name = earlier.follow_up->target;
        }
    }
    if (name != job.follow_up->path || has_failed() || !is_current()) {
        return false;
    }
    for (Job& earlier : jobs_) {
        earlier.is_cache = earlier.closing.facts.id == id ? job.is_cache : earlier.is_cache;
    }
    job.receipt = begin(record);
    ++follow_ups_;
    renames_ += job.is_rename() ? 1 : 0;
    jobs_.splice(jobs_.end(), added);
    release_follow_ups(id);
    return true;
}

std::optional<platform::Facts> Closer::renamed_to(PathView path) {
    std::optional<platform::Facts> found;
    const Lock lock(mutex_);
    for (const Job& job : jobs_) {
        if (job.is_rename() && job.follow_up->target == path) {
            found = job.closing.facts;
        } else if (job.is_rename() && found && found->id == job.closing.facts.id) {
            found.reset();
        }
    }
    return found;
}

// Lets start what no longer has to wait, now that the queue of file `id` has changed.
void Closer::release_follow_ups(FileId id) {
    if (follow_ups_ == 0) {
        return;
    }
    const std::size_t before = startable_;
    const auto release = [&](Job& job) { startable_ += std::exchange(job.is_ready, true) ? 0 : 1; };
    if (!jobs_.front().is_ready && !is_held(jobs_.front())) {
        release(jobs_.front());
    }
    const auto first =
        std::ranges::find_if(jobs_, [&](const Job& job) { return job.closing.facts.id == id; });
    if (first != jobs_.end() && !first->is_rename()) {
        release(*first);
    }
    if (startable_ > before) {
        pool_.wake(startable_ - before);
    }
}

// The kernel lets only one create or rename into a directory at a time, so a rename would hold up
// the program's next file there. It waits until the program moves on, pauses or needs it.
bool Closer::is_held(const Job& rename) {
    const Duration pause = std::clamp<Duration>(30 * pool_.latency(), 50ms, 500ms);
    return rename.follow_up->folder != 0 && rename.follow_up->folder == latest_folder_ &&
           rename.receipt->ticket > hurried_ && jobs_.size() < default_pending / 2 &&
           Clock::now() < latest_close_ + pause && pool_.wake_at(latest_close_ + pause);
}

void Closer::hurry() {
    if (renames_ > 0) {
        hurried_ = jobs_.back().receipt->ticket;
        release_follow_ups({});
    }
}

Error Closer::run_follow_up(Job& job, Lock& lock) {
    const bool is_given_up = job.is_given_up;
    const bool is_cache = job.is_cache;
    lock.unlock();
    const Error error = is_given_up ? Error{ECANCELED} : job.follow_up->call();
    if (error && is_cache) {
        static_cast<void>(platform::Directory().remove_file(job.follow_up->path.c_str()));
    }
    lock.lock();
    return error;
}

// Marked now and not when they start, because a drain may take the failure away before then.
void Closer::give_up_after(Jobs::iterator failed) {
    for (auto later = std::next(failed); later != jobs_.end(); ++later) {
        if (later->follow_up && (later->closing.facts.id == failed->closing.facts.id ||
                                 (later->is_rename() && !failed->is_cache))) {
            later->is_given_up = true;
        }
    }
}

}  // namespace briskfs

#include "core/parallel.h"

namespace briskfs {

ParallelLoop::ParallelLoop(std::size_t threads, Duration busy_cost)
    : pool_([this] { return help(); }, threads, busy_cost) {}

void ParallelLoop::start(std::size_t count, Body body) {
    const std::lock_guard lock(mutex_);
    body_ = std::move(body);
    count_ = count;
    next_ = 0;
}

bool ParallelLoop::help() {
    const std::size_t slice = pool_.slice();
    std::unique_lock lock(mutex_);
    if (next_ == count_) {
        return false;
    }
    const std::size_t begin = next_;
    const std::size_t end = next_ = std::min(count_, begin + slice);
    const std::size_t left = count_ - end;
    under_way_.push_back(begin);
    lock.unlock();

    if (left >= slice && (begin > 0 || pool_.is_slow())) {
        pool_.wake(left / slice);
    }
    const Instant started = Clock::now();
    body_(begin, end);
    pool_.observe(Clock::now() - started, end - begin);

    lock.lock();
    std::erase(under_way_, begin);
    progress_.notify_all();
    return true;
}

std::size_t ParallelLoop::done_locked() const {
    return under_way_.empty() ? next_ : under_way_.front();
}

std::size_t ParallelLoop::done() {
    const std::lock_guard lock(mutex_);
    return done_locked();
}

bool ParallelLoop::finish(Deadline deadline, std::size_t end) {
    while (done() < end && help()) {
        if (Clock::now() >= deadline) {
            break;
        }
    }
    std::unique_lock lock(mutex_);
    return progress_.wait_until(lock, deadline,
                                [&] { return done_locked() >= std::min(end, count_); });
}

void ParallelLoop::abandon() {
    std::unique_lock lock(mutex_);
    count_ = next_;
    progress_.wait(lock, [&] { return under_way_.empty(); });
}

}  // namespace briskfs

#pragma once

#include <algorithm>
#include <limits>

#include "core/pool.h"

namespace briskfs {

// Runs a loop on the caller and, once it has proved long enough to repay them, on threads.
class ParallelLoop {
public:
    using Body = std::function<void(std::size_t begin, std::size_t end)>;

    ParallelLoop(std::size_t threads, Duration busy_cost);

    // `body` must stay valid until the loop is finished or abandoned.
    void start(std::size_t count, Body body);

    // Does one slice, if any is left.
    bool help();

    // Works, then waits, until all below `end` is done.
    bool finish(Deadline deadline, std::size_t end = std::numeric_limits<std::size_t>::max());

    // Hands out no more slices, and waits for those under way.
    void abandon();

    // Everything below this is done.
    [[nodiscard]] std::size_t done();

    Pool& pool() { return pool_; }

private:
    [[nodiscard]] std::size_t done_locked() const;

    std::mutex mutex_;  // Guards all but the pool.
    std::condition_variable progress_;
    Body body_;
    std::size_t count_ = 0;
    std::size_t next_ = 0;
    std::vector<std::size_t> under_way_;  // Where each running slice begins, in order.
    Pool pool_;
};

}  // namespace briskfs

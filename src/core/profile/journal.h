// How the calls of a profiled process reach the process that reports on them.
//
// Each process appends its calls to files of its own, named `prefix` and a rising number. Once a
// file has a successor it is complete, so the reader can take it away while the program runs on.
//
// A process may be killed at any time, as the workers of a pool are. So calls stay in memory only
// while they add up to little time. No descriptor stays open for the program to notice or to close.
#pragma once

#include <functional>
#include <mutex>

#include "core/base/path.h"
#include "core/profile/call.h"

namespace briskfs::profile {

class Journal {
public:
    // Starts afresh, as a forked child must. Until then, calls are dropped.
    void begin(Path prefix);

    // `find_line` is called if the caller is new.
    void add(Call call, const std::function<int()>& find_line);

    // With `for_good`, each later call is written at once.
    void flush(bool for_good);

    // Visits the calls in the contents of one file. The last may be cut off, and is left out.
    static void read(std::string_view contents, const std::function<void(const Call&)>& visit);

private:
    void write_out();

    std::mutex mutex_;  // Guards all below.
    Path prefix_;
    std::size_t file_number_ = 0;
    std::size_t file_size_ = 0;
    std::string buffer_;
    Duration unwritten_{};  // The time that the calls in the buffer took.
    Duration patience_{};   // How large that may grow.
    bool is_ending_ = false;
    std::array<std::uint64_t, 4096> named_callers_{};  // By hash.
};

}  // namespace briskfs::profile

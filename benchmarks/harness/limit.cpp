// The limit for a tree scan: lists and stats a tree on threads, and keeps nothing but totals.
//
//   limit DIRECTORY THREADS
//
// Prints the number of entries, the sum of their sizes and the seconds that it took.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t listing_bytes = 65536;

[[noreturn]] void fail(const char* name) {
    std::perror(name);
    std::_Exit(1);
}

struct Name {
    ino_t inode;
    std::string text;
    bool is_directory;
};

struct Directory {
    Directory(int parent, const char* name) : fd(openat(parent, name, O_RDONLY | O_DIRECTORY)) {
        if (fd < 0) {
            fail(name);
        }
    }
    Directory(const Directory&) = delete;
    Directory& operator=(const Directory&) = delete;
    ~Directory() { close(fd); }

    int fd;
    std::vector<Name> names;
};

// Lists `child` of `directory`, or without a child, stats `batch`.
struct Job {
    std::shared_ptr<Directory> directory;
    const Name* child;
    std::span<const Name> batch;
};

class Walk {
public:
    explicit Walk(std::size_t batch_size) : batch_size_(batch_size) {}

    void list(int parent, const char* name, std::vector<char>& buffer) {
        auto directory = std::make_shared<Directory>(parent, name);
        auto& names = directory->names;
        while (const ssize_t size = getdents64(directory->fd, buffer.data(), buffer.size())) {
            if (size < 0) {
                fail(name);
            }
            for (ssize_t offset = 0; offset < size;) {
                const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + offset);
                offset += entry->d_reclen;
                const std::string_view text = entry->d_name;
                if (text != "." && text != "..") {
                    names.push_back({entry->d_ino, std::string(text), entry->d_type == DT_DIR});
                }
            }
        }
        std::ranges::sort(names, {}, &Name::inode);
        entries += names.size();

        const std::lock_guard lock(mutex_);
        for (std::span<const Name> rest = names; !rest.empty();) {
            const auto batch = rest.first(std::min(batch_size_, rest.size()));
            jobs_.push_back({directory, nullptr, batch});
            rest = rest.subspan(batch.size());
        }
        for (const Name& each : names) {
            if (each.is_directory) {
                jobs_.push_back({directory, &each, {}});
            }
        }
        changed_.notify_all();
    }

    void work() {
        std::vector<char> buffer(listing_bytes);
        std::unique_lock lock(mutex_);
        for (;;) {
            changed_.wait(lock, [this] { return !jobs_.empty() || running_ == 0; });
            if (jobs_.empty()) {
                changed_.notify_all();
                return;
            }
            Job job = std::move(jobs_.back());
            jobs_.pop_back();
            ++running_;
            lock.unlock();
            run(job, buffer);
            job.directory.reset();
            lock.lock();
            --running_;
        }
    }

    std::atomic<std::size_t> entries = 0;
    std::atomic<long long> bytes = 0;

private:
    void run(const Job& job, std::vector<char>& buffer) {
        if (job.child != nullptr) {
            list(job.directory->fd, job.child->text.c_str(), buffer);
            return;
        }
        long long total = 0;
        for (const Name& name : job.batch) {
            struct stat status{};
            if (fstatat(job.directory->fd, name.text.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
                fail(name.text.c_str());
            }
            total += status.st_size;
        }
        bytes += total;
    }

    std::size_t batch_size_;
    std::mutex mutex_;  // Guards jobs_ and running_.
    std::condition_variable changed_;
    std::vector<Job> jobs_;
    int running_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
    const long threads = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
    if (threads < 1) {
        std::fputs("usage: limit DIRECTORY THREADS\n", stderr);
        return 2;
    }
    // Growing the descriptor table stalls a process that has threads, so it is grown first.
    close(fcntl(STDOUT_FILENO, F_DUPFD, 1000));

    const auto start = std::chrono::steady_clock::now();
    // Many threads mean slow calls, which are best shared out a few at a time.
    Walk walk(threads > 16 ? 8 : 256);
    std::vector<char> buffer(listing_bytes);
    walk.list(AT_FDCWD, argv[1], buffer);
    {
        std::vector<std::jthread> workers;
        for (long i = 1; i < threads; ++i) {
            workers.emplace_back([&walk] { walk.work(); });
        }
        walk.work();
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::printf("%zu %lld %.6f\n", walk.entries.load(), walk.bytes.load(), seconds.count());
}

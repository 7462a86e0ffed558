#include <algorithm>
#include <bit>
#include <process.h>

#include "platform/windows/win32.h"

namespace briskfs::platform {

Path environment(const Char* name) {
    const auto fetch = [&](Char* buffer, DWORD size) {
        return GetEnvironmentVariableW(name, buffer, size);
    };
    return fetch_text(fetch).value;
}

bool has_children() { return false; }

std::size_t processor_count() {
    DWORD_PTR allowed = 0;
    DWORD_PTR present = 0;
    // The masks cover one processor group, so they only count where they rule something out.
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) && allowed != present &&
        allowed != 0) {
        return static_cast<std::size_t>(std::popcount(allowed));
    }
    return std::max<std::size_t>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

// Only an administrator may flush a whole volume.
void sync_everything() {}

void on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

struct Thread {
    void (*run)(void*);
    void* argument;
    Handle handle;
};

namespace {

unsigned __stdcall run_thread(void* started) {
    const auto* const thread = static_cast<const Thread*>(started);
    thread->run(thread->argument);
    return 0;
}

}  // namespace

Thread* start_thread(void (*run)(void*), void* argument) {
    auto thread = std::make_unique<Thread>(Thread{run, argument, nullptr});
    const std::uintptr_t handle = _beginthreadex(nullptr, 0, run_thread, thread.get(), 0, nullptr);
    if (handle == 0) {
        return nullptr;
    }
    thread->handle.reset(reinterpret_cast<HANDLE>(handle));
    return thread.release();
}

void join_thread(Thread* thread) {
    const std::unique_ptr<Thread> finished(thread);
    WaitForSingleObject(finished->handle.get(), INFINITE);
}

}  // namespace briskfs::platform

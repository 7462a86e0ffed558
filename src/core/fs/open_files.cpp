#include "core/fs/open_files.h"

#include "core/fs/listing.h"

namespace briskfs {

using platform::Detail;
using platform::Directory;
using platform::Follow;

bool is_open_in_program(platform::FileId id, std::size_t most) {
    auto table =
        Directory().open(ascii_path("/dev/fd").c_str(), Follow::yes, platform::Purpose::list);
    Listing numbers;
    if (table.error) {
        return true;
    }
    if (const auto more = numbers.read(table.value, most); more.error || more.value) {
        return true;
    }
    bool has_ours = false;  // On some systems it shows only the standard streams.
    for (std::size_t index = 0; index < numbers.items.size(); ++index) {
        int descriptor = 0;
        for (const Char digit : numbers.name(index)) {
            descriptor = (10 * descriptor) + (digit - '0');
        }
        if (platform::owns(descriptor)) {
            has_ours = true;
        } else if (platform::examine(descriptor, Detail::identity).value.id == id) {
            return true;
        }
    }
    return !has_ours;
}

}  // namespace briskfs

#include "core/stat_many.h"

namespace briskfs {

namespace {

constexpr std::size_t smallest_group = 3;  // Fewer do not repay opening their directory.

// Where listings carry stats: the requests that repay one, and the entries that each pays for.
constexpr std::size_t smallest_listed_group = 8;
constexpr std::size_t entries_per_request = 32;

// A longer path may be too long for the OS as a whole, and must fail as it would for os.stat.
constexpr std::size_t longest_split = 1000;

}  // namespace

StatMany::StatMany(platform::Directory base, platform::Follow follow, std::size_t threads)
    : base_(std::move(base)), follow_(follow), groups_(1), loop_(threads, warm_stat) {}

void StatMany::add(PathView path) {
    const auto [prefix, name] = split(path);
    std::size_t group = 0;
    if ((platform::listing_has_stats || !prefix.empty()) && is_listable(name) &&
        path.size() <= longest_split) {
        group = requests_.empty() ? 0 : requests_.back().group;
        if (group == 0 || groups_[group].prefix != prefix) {
            auto found = group_numbers_.find(prefix);
            if (found == group_numbers_.end()) {
                groups_.emplace_back().prefix = prefix;
                found = group_numbers_.emplace(groups_.back().prefix, groups_.size() - 1).first;
            }
            group = found->second;
        }
    }
    ++groups_[group].size;
    requests_.push_back({text_.size(), text_.size() + prefix.size(), group});
    text_.append(path).push_back(0);
}

void StatMany::start() {
    std::vector<std::size_t> next_position;
    next_position.reserve(groups_.size());
    std::size_t total = 0;
    for (const Group& group : groups_) {
        next_position.push_back(std::exchange(total, total + group.size));
    }
    // NOLINTNEXTLINE(modernize-make-unique): it would zero what is about to be filled.
    answers_.reset(new Answer[total]);
    for (std::size_t request = 0; request < total; ++request) {
        answers_[next_position[requests_[request].group]++].request = request;
    }
    loop_.start(total, [this](std::size_t position) { stat(answers_[position]); });
}

void StatMany::open(Group& group) const {
    const bool lists = platform::listing_has_stats && group.size >= smallest_listed_group;
    const Path path = group.prefix.empty() ? ascii_path(".") : group.prefix;
    group.directory = base_.open(path.c_str(), platform::Follow::yes,
                                 lists ? platform::Purpose::list : platform::Purpose::resolve);
    if (lists && !group.directory.error) {
        group.listed =
            std::make_unique<ListedStats>(group.directory.value, group.size * entries_per_request);
    }
}

void StatMany::stat(Answer& answer) {
    const Request& request = requests_[answer.request];
    Group& group = groups_[request.group];
    if (request.group == 0 || group.size < smallest_group) {
        answer.error = base_.stat(&text_[request.path], follow_, answer.stat);
        return;
    }
    std::call_once(group.opening, [&] { open(group); });
    if (!group.directory.error) {
        const Char* name = &text_[request.name];
        if (!group.listed || !group.listed->find(name, false, answer.error, answer.stat)) {
            answer.error = group.directory.value.stat(name, follow_, answer.stat);
        }
    } else if (is_missing(group.directory.error)) {
        answer.error = group.directory.error;
    } else {
        answer.error = base_.stat(&text_[request.path], follow_, answer.stat);
    }
    if (++group.answered == group.size) {
        group.directory.value = {};
        group.listed.reset();
    }
}

}  // namespace briskfs

#include "core/forecast.h"

namespace briskfs {

namespace {

using State = Forecast::Item::State;

constexpr std::size_t most_ahead = 4096;
constexpr std::size_t most_planned = 16384;

}  // namespace

std::vector<PathView> Forecast::children(const Folder& folder, Order order) {
    std::vector<PathView> names;
    for (std::size_t index = 0; index < folder.items.size(); ++index) {
        if (folder.items[index].type == platform::Type::directory) {
            names.push_back(folder.name(index));
        }
    }
    if (order == Order::sorted || order == Order::sorted_reversed) {
        std::ranges::sort(names);
    }
    if (order == Order::reversed || order == Order::sorted_reversed) {
        std::ranges::reverse(names);
    }
    return names;
}

void Forecast::learn_order(const Folder& parent, PathView name) {
    for (const Order order :
         {order_, Order::listed, Order::reversed, Order::sorted, Order::sorted_reversed}) {
        const auto names = children(parent, order);
        if (!names.empty() && names.front() == name) {
            order_ = order;
            return;
        }
    }
}

void Forecast::plan_after(const Folder& folder, const std::vector<const Folder*>& parents,
                          std::uint64_t mount) {
    if (!credit_.has(1)) {
        return;
    }
    plan(folder, children(folder, order_), mount, plan_.begin());
    const Folder* child = &folder;
    for (const Folder* parent : parents) {
        const PathView entered = PathView(child->prefix).substr(parent->prefix.size());
        const auto names = children(*parent, order_);
        const auto current = std::ranges::find(names, entered.substr(0, entered.size() - 1));
        if (current != names.end()) {
            plan(*parent, {current + 1, names.end()}, mount, plan_.end());
        }
        credit_.spend(parent->items.size() / 16);  // So that planning in vain is bounded too.
        child = parent;
    }
}

void Forecast::plan(const Folder& folder, std::span<const PathView> names, std::uint64_t mount,
                    Plan::iterator before) {
    for (const PathView name : names) {
        if (plan_.size() >= most_planned || folder.prefix.size() > longest_prefix) {
            break;
        }
        auto item = std::make_shared<Item>();
        item->prefix.reserve(folder.prefix.size() + name.size() + 1);
        item->prefix.append(folder.prefix).append(name).push_back(platform::separator);
        item->mount = mount;
        if (items_.emplace(item->prefix, item.get()).second) {
            item->position = plan_.insert(before, item);
            ++waiting_;
            first_waiting_ = plan_.begin();
        }
    }
}

Forecast::ItemPointer Forecast::find(PathView prefix) const {
    const auto found = items_.find(prefix);
    return found == items_.end() ? nullptr : *found->second->position;
}

void Forecast::remove(Item& item) {
    waiting_ -= item.state == State::waiting ? 1 : 0;
    ahead_ -= item.folder ? cost_of(*item.folder) : 0;
    item.is_planned = false;
    items_.erase(item.prefix);
    if (first_waiting_ == item.position) {
        ++first_waiting_;
    }
    plan_.erase(item.position);
}

void Forecast::arrive(const ItemPointer& item) {
    while (item->is_planned) {
        const ItemPointer first = plan_.front();
        remove(*first);
    }
}

bool Forecast::is_far_ahead(std::size_t most) const {
    // If the next folder has waited this long, the caller is slow, and more would only go stale.
    return ahead_ >= most || (!plan_.empty() && plan_.front()->folder &&
                              Clock::now() - plan_.front()->time > read_ahead_life / 4);
}

Forecast::ItemPointer Forecast::claim() {
    if (waiting_ == 0 || !credit_.has(1) || is_far_ahead(most_ahead)) {
        return nullptr;
    }
    while ((*first_waiting_)->state != State::waiting) {
        ++first_waiting_;
    }
    --waiting_;
    (*first_waiting_)->state = State::claimed;
    return *first_waiting_;
}

void Forecast::complete(const ItemPointer& item, Folder::Pointer folder) {
    item->state = State::done;
    credit_.spend(folder ? cost_of(*folder) : 16);
    if (item->is_planned && folder) {
        ahead_ += cost_of(*folder);
        plan(*folder, children(*folder, order_), item->mount, std::next(item->position));
        item->folder = std::move(folder);
    }
}

std::size_t Forecast::worthwhile() const {
    return waiting_ > 0 && credit_.has(64) && !is_far_ahead(most_ahead / 2) ? waiting_ : 0;
}

void Forecast::clear() {
    while (!plan_.empty()) {
        const ItemPointer first = plan_.front();
        remove(*first);
    }
}

void Forecast::reset() {
    clear();
    order_ = Order::listed;
    credit_ = {};
}

}  // namespace briskfs

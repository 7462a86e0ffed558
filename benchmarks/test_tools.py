"""Ten real tools on real network mounts, and what `briskfs profile` estimates for each."""

import functools

import pytest

from harness import tool_laps
from harness.race import check_answer
from harness.storage import columns
from harness.tool_laps import PROFILE
from harness.tool_rows import ADVISED, BEHIND, ESTIMATE, LOCAL, NO_GAIN, PLAIN, RUN
from harness.tools import TOOLS

pytestmark = [pytest.mark.network, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def laps_of(request, lanes, scratch):
    """Starts all the chosen tools of a protocol at once, so that both lanes stay busy."""
    chosen = [
        item.callspec.params for item in request.session.items if item.module is request.module
    ]
    futures = {}

    @functools.cache
    def packed(name):
        (folder := scratch / f"tool-{name}").mkdir()
        return tool_laps.pack(name, folder)

    def laps(protocol, name):
        if (protocol, name) not in futures:
            names = [each["name"] for each in chosen if each["storage"]["protocol"] == protocol]
            lanes.switch_to(protocol)
            started = lanes.start([(tool_laps.laps, packed(each)) for each in names])
            futures.update(zip(((protocol, each) for each in names), started, strict=True))
        return futures[protocol, name].result()

    return laps


@columns(nfs4=None, smb=None)
@pytest.mark.parametrize("name", TOOLS)
def test_tool(bench, storage, laps_of, name):
    """A real tool, under `briskfs run --write-behind`"""
    laps = laps_of(storage.protocol, name)
    for label, lap in laps.items():
        # Samba gives files other modes than they get on a disk.
        has_modes = label != LOCAL or storage.protocol != "smb"
        check_answer(label, lap.answer(has_modes), PLAIN, laps[PLAIN].answer(has_modes))

    figures = laps.pop(PROFILE).figures
    change = tool_laps.advised_change(figures)
    laps.setdefault(ADVISED, laps.get(f"briskfs {change}"))
    tool = TOOLS[name]
    times = {label: [lap.seconds] for label, lap in laps.items()}
    bench.ratio(times, size=f"{tool.title}: {tool.size}", subject=BEHIND)
    estimate = figures["estimates"][change]
    bench.figure(estimate, "times", name=ESTIMATE, work=f"briskfs {change}", size=tool.title)

    promises = {ADVISED: estimate}
    promises |= {label: figures["estimates"][label.partition(" ")[2]] for label in (RUN, BEHIND)}
    for label, promised in promises.items():
        gain = laps[PLAIN].seconds / laps[label].seconds
        assert promised == 1 or gain >= NO_GAIN, f"{label}: promised {promised}, but got {gain}"

import pytest

SHARES = pytest.StashKey[list]()


@pytest.fixture
def report_share(request, benchmark):
    """Records a benchmark's rate beside the bare session's, and prints both at the end."""

    def report(bare, inside, goal):
        benchmark.extra_info.update(bare=bare, attack=inside, share=inside / bare, goal=goal)
        line = (
            f"{request.node.name:<64}{bare:>9,.0f}{inside:>9,.0f}{inside / bare:>7.2f}{goal:>6.2f}"
        )
        request.config.stash.setdefault(SHARES, []).append(line)

    return report


def pytest_terminal_summary(terminalreporter, config):
    if SHARES in config.stash:
        head = f"{'queries a second':<64}{'bare':>9}{'attack':>9}{'share':>7}{'goal':>6}"
        terminalreporter.write_line("\n".join([head, *config.stash[SHARES]]))

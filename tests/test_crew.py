"""Threads that work in step."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from netc.runtime.crew import Crew


def phases_of(crew):
    done = []
    crew.in_step([lambda core, n=n: done.append(n) for n in range(5)], 3)
    return done


def test_no_phase_starts_early_though_calls_come_from_many_threads():
    crew = Crew(3)
    with ThreadPoolExecutor(8) as callers:
        for done in callers.map(phases_of, [crew] * 40):
            assert done == sorted([*range(5)] * 3)


@pytest.mark.parametrize("failing", range(3))
def test_an_error_on_any_core_reaches_the_caller_and_strands_no_thread(failing):
    crew = Crew(3)
    with pytest.raises(ZeroDivisionError):
        crew.in_step([lambda core: 1 / (core - failing), print], 3)
    assert len(phases_of(crew)) == 15

"""Make a failing recipe smaller for as long as it goes on failing."""

from collections.abc import Callable

from .recipes import FIXED_PARTS, Recipe

Attempt = Callable[[Recipe], Recipe | None]
"""The recipe, trimmed of unused bytes, if it still fails."""


def shrink(recipe: Recipe, attempt: Attempt) -> Recipe:
    """Drop steps and lower bytes, until no single such change keeps the failure."""
    while (smaller := _lower_bytes(_drop_steps(recipe, attempt), attempt)) != recipe:
        recipe = smaller
    return recipe


def _drop_steps(recipe: Recipe, attempt: Attempt) -> Recipe:
    for count in (4, 2, 1):
        for start in reversed(range(FIXED_PARTS, len(recipe) - count + 1)):
            if start + count <= len(recipe):
                recipe = _better(recipe, recipe[:start] + recipe[start + count :], attempt)
    return recipe


def _lower_bytes(recipe: Recipe, attempt: Attempt) -> Recipe:
    """Each byte goes to zero if it can, and otherwise as low as bisection finds."""
    for part, place in [(n, at) for n, each in enumerate(recipe) for at in range(len(each))]:
        passes = -1
        while part < len(recipe) and place < len(old := recipe[part]) and old[place] > passes + 1:
            byte = 0 if passes < 0 else (passes + old[place]) // 2
            new = old[:place] + bytes([byte]) + old[place + 1 :]
            tried = _better(recipe, (*recipe[:part], new, *recipe[part + 1 :]), attempt)
            recipe, passes = tried, byte if tried == recipe else passes
    return recipe


def _better(recipe: Recipe, candidate: Recipe, attempt: Attempt) -> Recipe:
    failing = attempt(candidate)
    return failing if failing and (len(failing), failing) < (len(recipe), recipe) else recipe

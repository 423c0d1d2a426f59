"""A stand-in for a person at the editor, for editor.py. It knows the truth, and has only the page's tools.

An action is one click, two for a trace, or one drag of the slider. The corrector does not paint. It looks at
what each of a few actions would do, and takes the best.
"""

from collections.abc import Iterator

import numpy as np

from vesselseg.analysis.sparse.arrays import nearest, norm, quick_tree
from vesselseg.analysis.sparse.thinning import thin_like_lee
from vesselseg.annotation.editor.actions import Action, plan_step
from vesselseg.annotation.editor.branches import pieces_of
from vesselseg.annotation.editor.history import Step
from vesselseg.annotation.editor.volume import Volume
from vesselseg.errors import InputError

AMOUNTS = (-0.8, -0.7, -0.6, -0.5, -0.4, -0.3, -0.2, -0.1, 0.2, 0.4, 0.6, 0.8)  # where the slider is tried
LARGEST_ERRORS = 6  # of each kind, looked at for each action
BOX_VOXELS = 24


class Corrector:
    def __init__(self, volume: Volume, truth: np.ndarray) -> None:
        self.volume, self.truth = volume, truth
        self.true_line = self._skeleton(np.flatnonzero(truth))
        self.corrected = np.zeros(0, int)
        self.plans: dict[str, Step] = {}
        self.spent: set[str] = set()
        self.taken: list[Action] = []
        self.error, self.line = self._measure()

    def act(self) -> bool:
        """Take one action that lowers 1 − clDice, if there is one."""
        offers = [(self._estimate(self._plan(action)), action) for action in self._clicks()]
        tried = [
            action for error, action in sorted(offers, key=lambda offer: offer[0]) if error < self.error
        ][:2]
        has_clicks = bool(tried)
        if len(self.taken) % 10 < 2 or not has_clicks:
            tried += [Action(tool="threshold", amount=amount) for amount in AMOUNTS]
        results = [(*self._try(action), action) for action in tried]
        self.spent |= {repr(action) for error, _, _, action in results if error >= self.error}
        error, line, step, action = min(results, key=lambda result: result[0])
        if error >= self.error:
            return has_clicks and self.act()
        self.volume.mask.put(step.keys, step.after)
        self.error, self.line = error, line
        self.taken.append(action)
        if action.tool == "threshold":
            self.plans.clear()
            self.spent.clear()
        else:
            self.corrected = np.append(self.corrected, step.keys)
            self.spent.add(repr(action))
        return True

    def _try(self, action: Action) -> tuple[float, np.ndarray, Step]:
        self.plans.pop(repr(action), None)
        step = self._plan(action)
        self.volume.mask.put(step.keys, step.after)
        is_flood = np.count_nonzero(self.volume.mask) > 4 * np.count_nonzero(self.truth)
        error, line = (1.0, self.line) if is_flood else self._measure()
        self.volume.mask.put(step.keys, step.before)
        return error, line, step

    def _plan(self, action: Action) -> Step:
        if repr(action) not in self.plans:
            try:
                self.plans[repr(action)] = plan_step(self.volume, action, self.corrected)[0]
            except InputError:
                self.plans[repr(action)] = Step(action.tool)
        return self.plans[repr(action)]

    def _skeleton(self, keys: np.ndarray) -> np.ndarray:
        return self.volume.keys_of(thin_like_lee(self.volume.points_of(keys), self.volume.shape))

    def _measure(self) -> tuple[float, np.ndarray]:
        line = self._skeleton(self.volume.vessel_keys())
        return _error(
            self.truth.take(line).sum(), len(line), self.volume.mask.take(self.true_line) != 0
        ), line

    def _estimate(self, step: Step) -> float:
        """The error after a step, without thinning the mask again."""
        found = self.volume.mask.take(self.true_line) != 0
        touched = np.isin(self.true_line, step.keys)
        if step.after.any():
            gained = (touched & ~found).sum()
            return _error(self.truth.take(self.line).sum() + gained, len(self.line) + gained, found | touched)
        line = self.line[~np.isin(self.line, step.keys)]
        return _error(self.truth.take(line).sum(), len(line), found & ~touched)

    def _clicks(self) -> Iterator[Action]:
        is_right = self.truth.take(self.line)
        missed = self.true_line[self.volume.mask.take(self.true_line) == 0]
        for parts, propose in ((self.line[~is_right], self._removals), (missed, self._additions)):
            fresh = (
                [action for action in propose(points) if repr(action) not in self.spent]
                for points in self._largest_first(parts)
            )
            for actions, _ in zip(filter(None, fresh), range(LARGEST_ERRORS), strict=False):
                yield from actions
        yield from (action for action in self._sweep() if repr(action) not in self.spent)

    def _largest_first(self, keys: np.ndarray) -> Iterator[np.ndarray]:
        pieces = pieces_of(self.volume, keys)
        for piece in np.argsort(-np.bincount(pieces), kind="stable")[:60]:
            yield self.volume.points_of(keys[pieces == piece])

    def _removals(self, false: np.ndarray) -> Iterator[Action]:
        """Click where a false line comes nearest to a true one."""
        distances = nearest(quick_tree(self.volume.points_of(self.true_line)), false)[0]
        for tool in ("remove_piece", "remove_branch"):
            yield Action(tool=tool, points=[false[distances.argmin()].tolist()])
        yield from self._thresholds(false, (-0.3, -0.6))

    def _additions(self, missed: np.ndarray) -> Iterator[Action]:
        start = missed[norm(missed - missed[0]).argmax()]
        yield Action(tool="trace", points=[start.tolist(), missed[norm(missed - start).argmax()].tolist()])
        yield from self._thresholds(missed, (0.4, 0.6))

    def _thresholds(self, points: np.ndarray, amounts: tuple[float, ...]) -> Iterator[Action]:
        middle, radius = points[len(points) // 2].tolist(), BOX_VOXELS * min(self.volume.spacing)
        return (
            Action(tool="threshold", points=[middle], radius_mm=radius, amount=amount) for amount in amounts
        )

    def _sweep(self) -> Iterator[Action]:
        """Click the piece up to whose size it pays most to remove all."""
        keys = self.volume.vessel_keys()
        pieces = pieces_of(self.volume, keys)
        order = np.argsort(np.bincount(pieces), kind="stable")
        found = self.true_line[self.volume.mask.take(self.true_line) != 0]
        right, drawn, covered = (
            len(part) - np.bincount(pieces[np.searchsorted(keys, part)], minlength=len(order))[order].cumsum()
            for part in (self.line[self.truth.take(self.line)], self.line, found)
        )
        if len(order) > 1:
            inverse = drawn / right.clip(min=1e-9) + len(self.true_line) / covered.clip(min=1e-9)
            point = self.volume.points_of(keys[pieces == order[inverse.argmin()]][:1])
            self.plans.pop(repr(action := Action(tool="remove_small_pieces", points=point.tolist())), None)
            yield action


def _error(right: int, drawn: int, found: np.ndarray) -> float:
    precision, sensitivity = right / max(drawn, 1), found.mean()
    return float(1 - 2 * precision * sensitivity / max(precision + sensitivity, 1e-9))

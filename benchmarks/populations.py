"""Seeded populations whose best rule is known, for any classifier with a budget.

A population is a finite set of atoms, each with its probabilities of every class and group. A row
is drawn from an atom and, unless that atom is tied, from anywhere in a small box around it. So a
deterministic rule can split an atom at will, and the best one solves a linear program. A tied
atom cannot be split, so its variables are integers. It also keeps its place in the order of merit:
among the atoms that differ from it only in column 0, none that is higher gets a lower class. Where
column 1 is the group, that is the order within each group.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.special import softmax

GAPS = (0.01, 0.03, 0.08, 0.2)
RATIOS = (0.95, 0.85, 0.7, 0.4)


@dataclass(frozen=True)
class Population:
    description: str
    atoms: np.ndarray  # (atoms, columns)
    boxes: np.ndarray  # (atoms, columns): widths, all 0 for a tied atom
    joint: np.ndarray  # (atoms, classes, groups), adding up to 1
    parameters: dict  # of the classifier, but for its dial
    dial: str

    @property
    def settings(self):
        """From strict to loose."""
        return GAPS if self.dial == "max_gap" else RATIOS

    def draw(self, n, rng):
        atom, y, s = np.unravel_index(
            rng.choice(self.joint.size, n, p=self.joint.ravel()), self.joint.shape
        )
        if not self.parameters.get("intersections", True):
            s = np.column_stack(np.divmod(s, 2))
        return self._within(atom, rng), y, s

    def everyone(self, n, rng):
        """Rows in proportion to their atoms, and what turns predictions into chances by atom."""
        counts = np.ceil(n * self.joint.sum(axis=(1, 2))).astype(int)
        atom = np.repeat(np.arange(len(counts)), counts)

        def chances(predicted):
            tally = np.zeros(self.joint.shape[:2])
            np.add.at(tally, (atom, predicted), 1)
            return tally / counts[:, None]

        return self._within(atom, rng), chances

    @property
    def values(self):
        """(atoms, classes): what predicting a class adds to accuracy, or to balanced accuracy."""
        values = self.joint.sum(axis=2)
        if self.parameters.get("class_weight"):
            return values / values.sum(axis=0) / values.shape[1]
        return values

    def utility(self, chances):
        return float(np.sum(self.values * chances))

    def constant_utility(self):
        """Of the best rule that ignores the features, and selects at random if a rate is held."""
        values, rate = self.values.sum(axis=0), self.parameters.get("selection_rate")
        return values.max() if rate is None else rate * values[-1] + (1 - rate) * values[:-1].max()

    def selected(self, chances):
        return float(self.joint.sum(axis=(1, 2)) @ chances[:, -1])

    def excess(self, chances, setting, n):
        """The largest breach of the budget, and the same in standard errors of n training rows."""
        members, pairs, classes = self._comparisons()
        factor, bound = self._budget(setting)
        shares = members.sum(axis=1)
        rates = (members @ chances[:, classes]) / shares[:, None]
        variances = (rates * (1 - rates) + 1 / (n * shares[:, None])) / (n * shares[:, None])
        high, low = np.transpose(pairs)
        excess = factor * rates[high] - rates[low] - bound
        return excess.max(), (excess / np.sqrt(variances[high] + variances[low])).max()

    def smallest_group(self):
        return self._comparisons()[0].sum(axis=1).min()

    def optimum(self, setting):
        """The utility of the best rule that keeps the order, or None if none meets the budget."""
        members, pairs, classes = self._comparisons()
        factor, bound = self._budget(setting)
        n_atoms, n_classes = self.values.shape
        picks, n_rates = np.eye(n_classes)[classes], len(members) * len(classes)
        means = sparse.kron(members / members.sum(axis=1, keepdims=True), picks)
        differences = np.zeros((len(pairs), len(members)))
        for row, (high, low) in enumerate(pairs):
            differences[row, [high, low]] = factor, -1

        def over(chances=None, rates=None):  # the variables are each atom's chances, then the rates
            height = (rates if chances is None else chances).shape[0]
            blocks = zip((chances, rates), (n_atoms * n_classes, n_rates), strict=True)
            return sparse.hstack(
                [sparse.csr_array((height, width) if b is None else b) for b, width in blocks]
            )

        program = [
            LinearConstraint(over(sparse.kron(sparse.eye(n_atoms), np.ones((1, n_classes)))), 1, 1),
            LinearConstraint(over(means, -sparse.eye(n_rates)), 0, 0),
            LinearConstraint(over(rates=sparse.kron(differences, np.eye(len(classes)))), ub=bound),
        ]
        tied = ~self.boxes.any(axis=1)
        merit, line = self.atoms.T[:2]
        worse, better = np.nonzero(
            (merit[:, None] < merit) & (line[:, None] == line) & (tied[:, None] | tied)
        )
        atoms, at_least = sparse.eye_array(n_atoms, format="csr"), np.tri(n_classes).T[1:]
        if len(worse):
            rises = sparse.kron(atoms[better] - atoms[worse], at_least)
            program.append(LinearConstraint(over(rises), lb=0))
        if (rate := self.parameters.get("selection_rate")) is not None:
            selected = np.kron(self.joint.sum(axis=(1, 2)), np.eye(n_classes)[-1])[None]
            band = min(0.005, 0.1 * rate, 0.1 * (1 - rate)) * tied.all()
            program.append(LinearConstraint(over(selected), rate - band, rate + band))
        solved = milp(
            np.append(-1000 * self.values, np.zeros(n_rates)),
            constraints=program,
            integrality=np.append(np.repeat(tied, n_classes), np.zeros(n_rates)),
            bounds=(0, 1),
            options={"mip_rel_gap": 3e-3, "node_limit": 300},
        )
        return None if solved.x is None else -solved.fun / 1000

    def _budget(self, setting):
        return (1, setting) if self.dial == "max_gap" else (setting, 0)

    def _comparisons(self):
        """Each compared group's mass in each atom, the ordered pairs, and the compared classes."""
        n_classes, n_groups = self.joint.shape[1:]
        criterion, reference = self.parameters["criterion"], self.parameters.get("reference_group")
        strata = {
            "demographic_parity": [self.joint.sum(axis=1)],
            "equalized_odds": list(self.joint.transpose(1, 0, 2)),
            "equal_opportunity": [self.joint[:, -1]],
        }[criterion]
        each = not self.parameters.get("intersections", True)
        members, pairs = [], []
        for stratum in strata:
            for codes in np.divmod(np.arange(n_groups), 2) if each else [np.arange(n_groups)]:
                first, groups = len(members), range(codes.max() + 1)
                members += [stratum[:, codes == group].sum(axis=1) for group in groups]
                own = (pair for pair in permutations(groups, 2) if reference in (None, pair[0]))
                pairs += [(first + high, first + low) for high, low in own]
        one_sided = self.dial == "min_ratio" or reference is not None
        only_favorable = one_sided or criterion == "equal_opportunity" or n_classes == 2
        return np.array(members), pairs, [-1] if only_favorable else list(range(n_classes))

    def _within(self, atom, rng):
        return self.atoms[atom] + self.boxes[atom] * rng.uniform(-0.5, 0.5, self.boxes[atom].shape)


def population(seed, *, most_classes=10):
    """Column 0 drives the class. The group goes with it and with column 1, or is column 1."""
    rng = np.random.default_rng([seed, 12])
    criterion = rng.choice(["demographic_parity"] * 2 + ["equalized_odds", "equal_opportunity"])
    n_classes = min(int(rng.choice([2, 2, 2, 2, 2, 3, 4, 10])), most_classes)
    most_groups = 30 if criterion == "demographic_parity" else 30 // n_classes
    n_groups = min(int(rng.choice([2, 2, 3, 4, 8, 16, 30])), most_groups)
    signal = rng.choice(["weak", "fair", "strong", "decisive"])
    sight = rng.choice(["invisible", "hinted", "visible", "given"])
    ties = rng.choice(["no", "no", "no", "all", "some"])
    is_rare = n_classes == 2 and rng.random() < 0.2

    first, first_box = _axis(n_classes if signal == "decisive" else 5 if ties == "all" else 32)
    second, second_box = _axis(4 if ties == "all" else 12)
    shares = np.geomspace(1, rng.choice([2, 5, 15]), n_groups)[::-1]
    directions = rng.normal(size=(2, n_groups))
    if sight == "given":
        second, second_box = np.arange(n_groups, dtype=float), 0
    u, v = (axis.ravel() for axis in np.meshgrid(first, second))
    if sight == "given":
        groups = np.eye(n_groups)[v.astype(int)]
        mass = groups @ shares * np.exp(-((u - 0.6 * groups @ directions[0]) ** 2) / 2)
    else:
        pull = {"invisible": 0, "hinted": 0.3, "visible": 1.5}[sight]
        logits = pull * np.column_stack([0.7 * u, v]) @ directions
        mass = np.exp(-(u**2 + v**2) / 2)
        groups = softmax(logits - np.log(mass @ np.exp(logits)) + np.log(shares), axis=1)

    if signal == "decisive":
        mass = mass * np.exp(0.4 * u**2)  # so that the outer classes are not rare
        flipped = rng.choice([0.01, 0.1])
        classes = (1 - flipped) * (u[:, None] == first) + flipped / n_classes
    else:
        slopes, strength = (
            np.linspace(-1, 1, n_classes),
            {"weak": 0.4, "fair": 1, "strong": 3}[signal],
        )
        bends = (1 - 2 / n_classes) * slopes**2 * strength
        classes = softmax(strength * np.outer(u, slopes) - bends, axis=1)
    if is_rare:
        mass = mass * (classes @ [1, 0.04])
        classes = classes * [1, 0.04] / (classes @ [1, 0.04])[:, None]

    boxes = np.tile([first_box * (signal != "decisive"), second_box, 1.0], (len(u), 1))
    if ties == "all":
        boxes[:] = 0
    elif ties == "some":  # two kinds of row are 40% of all
        heavy = np.argsort(-mass)[rng.choice(min(len(u), 30), 2, replace=False)]
        boxes[heavy], mass[heavy] = 0, mass.sum() / 3

    parameters = {"criterion": str(criterion)}
    if rng.random() < 0.35:
        parameters["selection_rate"] = float(rng.choice([0.01, 0.05, 0.2, 0.5, 0.8, 0.95]))
    elif is_rare:
        parameters["class_weight"] = "balanced"
    if n_groups >= 4 and n_groups % 2 == 0 and rng.random() < 0.2:
        parameters["intersections"] = False
    elif rng.random() < 0.25:
        parameters["reference_group"] = 0
    dial = "min_ratio" if rng.random() < 0.35 else "max_gap"

    joint = mass[:, None, None] * classes[:, :, None] * groups[:, None, :]
    description = (
        f"seed {seed}: {signal} features, {n_groups} {sight} groups, {n_classes} classes"
        f"{', rare positives' * is_rare}, {ties} ties, {dial}, {parameters}"
    )
    atoms = np.column_stack([u, v, np.zeros(len(u))])
    return Population(description, atoms, boxes, joint / joint.sum(), parameters, dial)


def _axis(count):
    """Evenly spaced values of a standard normal variable, and their spacing."""
    reach = 2.6 if count > 10 else 1.3
    return np.linspace(-reach, reach, count), 2 * reach / (count - 1)

"""Runs one row on one backing: heats, a check of the bytes, then the timed runs, interleaved."""
import contextlib
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from contenders import Contender
from data import Data
from machine import Failure, Session
from rows import Row
from workloads import Sample, Trial

HEATS = 2
CLEAR_LEAD = 1.2


@dataclass
class Entry:
    contender: Contender
    figures: list = field(default_factory=list)
    last: Optional[Sample] = None
    failure: Optional[str] = None
    trial: Optional[Trial] = None

    @property
    def median(self):
        return statistics.median(self.figures)

    @property
    def spread(self):
        """Half the range, as a share of the median."""
        return (max(self.figures) - min(self.figures)) / 2 / self.median


@dataclass
class Race:
    row: Row
    backing: str
    data: Data
    scratch: Path
    load: Path
    python: Path
    seconds: float
    earlier: Optional["Race"] = None  # of the row that this one is held against
    entries: list = field(default_factory=list)

    def run(self, contenders, runs):
        self.entries = [Entry(each) for each in contenders if self.row.admits(each)]
        with contextlib.ExitStack() as self.sessions:
            for family in {entry.contender.family for entry in self.standing("peer")}:
                self.choose_settings(family)
            for entry in self.standing():
                if entry.contender.has_the_data:
                    self.attempt(entry, self.verify)
            for number in range(runs):
                entries = self.standing()
                for turn in range(len(entries)):
                    self.attempt(entries[(number + turn) % len(entries)], self.measure)

    def standing(self, role=None):
        return [entry for entry in self.entries
                if not entry.failure and role in (None, entry.contender.role)]

    def merit(self, entry):
        return self.row.unit.merit(entry.median)

    def best_peer(self):
        peers = [] if self.row.unit.is_ratio else self.standing("peer")
        return max(peers, key=self.merit, default=None)

    def ratio(self, entry):
        """How many times better than the best peer."""
        best = self.best_peer()
        return self.merit(entry) / self.merit(best) if best and not entry.failure else None

    def ratio_to_yardstick(self, entry):
        """How many times better than what the row is held against."""
        name = entry.contender.name if self.earlier else self.row.against
        for other in (self.earlier or self).standing():
            if other.contender.name == name and not entry.failure:
                return self.merit(entry) / self.merit(other)
        return None

    def ratio_to_limit(self, entry):
        return next((self.merit(entry) / self.merit(bare) for bare in self.standing("limit")), None)

    def choose_settings(self, family):
        """Keeps a peer's best settings for this row. Heats count for nothing else."""
        def rivals():
            return [entry for entry in self.standing() if entry.contender.family == family]

        if len(rivals()) < 2:
            return
        for _ in range(HEATS):
            for entry in rivals():
                self.attempt(entry, self.measure)
            ranked = sorted(rivals(), key=self.merit, reverse=True)
            if len(ranked) < 2 or self.merit(ranked[0]) > CLEAR_LEAD * self.merit(ranked[1]):
                break
        for entry in ranked:
            entry.figures.clear()
        for entry in ranked[1:]:
            self.leave(entry)
            self.entries.remove(entry)

    def measure(self, entry):
        entry.last = self.row.workload.measure(entry.trial)
        entry.figures.append(self.row.unit.of(entry.last))

    def verify(self, entry):
        self.row.workload.verify(entry.trial)

    def attempt(self, entry, step):
        """A contender that fails is out of this race, and the others go on."""
        try:
            if not entry.trial:
                self.enter(entry)
            step(entry)
        except (Failure, OSError) as error:
            entry.failure = str(error)
            print(f"{entry.contender.name} failed at {self.row.name} on {self.backing}: {error}",
                  file=sys.stderr)
        if entry.failure or self.row.remounts or entry.trial.session.may_keep_data:
            self.leave(entry)

    def enter(self, entry):
        session = self.sessions.enter_context(Session(self.scratch))
        session.options = self.row.options
        for handicap in self.row.handicaps:
            handicap(session)
        target = entry.contender.start(session, self.data, self.row.kind)
        if self.row.kind.endswith("tree"):
            target /= self.row.part
        entry.trial = Trial(session, target, self.data.tree / self.row.part, self.data.size,
                            self.load, self.python, self.seconds)

    def leave(self, entry):
        if entry.trial:
            entry.trial.session.close()
            entry.trial = None

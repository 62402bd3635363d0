"""What a soak does, from its seed alone. Moves and faults are dealt from decks, so a short run has one of each."""

import random
from typing import NamedTuple

from tests.soak import volumes
from tests.soak.workload import ENDLESS, FILL, KILL, OWN_DISK, POWER_OFF, Work

POOL, LOCAL = "ssh/lab", "local"
_ONE_NODE, _NO_STOP = {"runpod"}, {"lambda", "runpod"}
_MOVES = ("launch", "launch", "exec", "exec", "exec", "cancel", "stop", "start", "down", "manage", "disturb")
_MOVES += ("abandon", "set_timer", "harm", "leave")
_TIMERS = ("autostop", "autodown", "budget")
_HARMS = (POWER_OFF, KILL, FILL)
_WAYS = ("launch", "manage", "manage_on_worker")
_MOMENTS = ("ordered", "ordered", "booted", "printing", "printing")
TRAPS = ("kill", "throttle", "time out", "drop", "lag")
_FAULTS = (*TRAPS, "kill engine", "cut", "cut", "spell")
_SPELLS = ("SOLD_OUT", "EXPIRED", "LISTING_404", "LISTING_HTML", "LISTING_PARTIAL", "TEARDOWN_FAILS", "offline")


class Step(NamedTuple):
    """A call of the Player's."""

    action: str
    arguments: tuple = ()

    def __str__(self):
        return " ".join(map(str, (self.action, *self.arguments)))


class Place(NamedTuple):
    """Clusters of this name come and go, always of this size."""

    name: str
    infra: str
    nodes: int
    volume: str = ""

    def __str__(self):
        return self.name


def schedule(seed, moves, clouds):
    dealer = _Dealer(seed, clouds)
    return [step for _ in range(moves) for step in dealer.turn()]


def _own_place(work, cloud, is_managed=False):
    """A managed job's is named after the job, as its clusters are."""
    prefix = OWN_DISK if work.harm == FILL else "" if is_managed else "own-"
    return Place(prefix + work.name, cloud, work.nodes)


class _Deck:
    def __init__(self, chance, cards):
        self._chance, self._cards, self._left = chance, cards, []

    def draw(self, suits):
        """A card that does not suit stays on top."""
        if not any(map(suits, self._left)) and len(self._left) < len(self._cards):
            self._left += self._chance.sample(self._cards, len(self._cards))
        card = next(filter(suits, self._left), None)
        if card:
            self._left.remove(card)
        return card


class _Dealer:
    """It supposes that every move works. Those that faults have made senseless are played all the same."""

    def __init__(self, seed, clouds):
        self._chance = chance = random.Random(seed)
        self._clouds = clouds
        self._places = [Place("pool", POOL, 2), Place("here", LOCAL, chance.choice((1, 2)))]
        self._places += [Place(each, each, 1 if each in _ONE_NODE else chance.choice((1, 2))) for each in clouds]
        self._places = [each._replace(volume=self._volume(each.infra)) for each in self._places]
        self._states = dict.fromkeys(self._places, "absent")
        self._moves, self._faults = _Deck(chance, _MOVES), _Deck(chance, _FAULTS)
        self._harms, self._timers, self._moments = (_Deck(chance, each) for each in (_HARMS, _TIMERS, _MOMENTS))
        self._managed = []
        self._jobs = 0

    def turn(self):
        move = self._moves.draw(self._targets) or "launch"
        if move in ("manage", "disturb", "abandon", "harm", "leave"):
            return getattr(self, f"_{move}")()
        sensible = self._targets(move) and self._chance.random() < 0.9
        places = self._targets(move) if sensible else self._places
        (place,) = self._chance.choices(places, [2 if each.infra in self._clouds else 1 for each in places])
        needs_volume = move == "launch" and place.volume
        preparing = self._apply_volume(place) if needs_volume else []
        if move == "launch" or (move == "start" and self._states[place] == "stopped"):
            self._states[place] = "up"
        elif move == "down":
            self._states[place] = "absent"
        elif move == "stop" and place in self._targets(move):
            self._states[place] = "stopped"
        cue = self._chance.choice((None, "await_operations", "await_output", "await_output"))
        before, after = self._fault(move, place.infra, place.name)
        return [*([Step(cue, (place.name,))] if cue else []), *preparing, *before, self._move(move, place), *after]

    def _targets(self, move):
        def those(*states):
            return [place for place in self._places if self._states[place] in states]

        return {
            "launch": those("absent") or self._places,
            "stop": [place for place in those("up") if place.infra not in _NO_STOP],
            "start": those("stopped"),
            "down": those("up", "stopped"),
            "manage": self._places,
            "abandon": self._places,
            "harm": self._places,
            "leave": self._places,
            "disturb": self._managed,
        }.get(move, those("up"))

    def _move(self, move, place):
        if move == "launch":
            work = self._work(place.nodes, (3, 40, ENDLESS))
            return Step(move, (place, work._replace(has_setup=self._chance.random() < 0.5, volume=place.volume)))
        if move == "set_timer":
            return Step(move, (place, "autodown" if place.infra in _NO_STOP else self._chance.choice(_TIMERS[:2])))
        if move == "exec":
            nodes, queues = self._chance.randint(1, place.nodes), self._chance.random() < 0.4
            return Step(move, (place, self._work(nodes, (1, 3, 40, ENDLESS))._replace(queues=queues)))
        return Step(move, (place, self._chance.choice(("latest", "all"))) if move == "cancel" else (place,))

    def _work(self, nodes, lengths):
        self._jobs += 1
        blocks = self._chance.choice(lengths)
        lines = self._chance.choice((20, 30_000)) if blocks <= 3 else 20  # More than the agent sends at once.
        fails = nodes == 1 and self._chance.random() < 0.15
        return Work(f"j{self._jobs}", blocks, lines, nodes, exit_code=3 if fails else 0)

    def _manage(self):
        infra = self._chance.choice((*self._clouds, *self._clouds, POOL, LOCAL))
        on_worker = infra in self._clouds and self._chance.random() < 0.3
        nodes = 1 if on_worker or infra in (*_ONE_NODE, POOL) else self._chance.choice((1, 1, 2))
        work = self._work(nodes, (3, 40, 40))._replace(has_setup=not on_worker and self._chance.random() < 0.5)
        self._managed.append((infra, work))
        before, after = self._fault("launch", infra, work.name)
        return [*before, Step("manage_on_worker" if on_worker else "manage", (infra, work)), *after]

    def _abandon(self):
        """A down in the middle of a launch, and perhaps of its create."""
        cloud, work = self._chance.choice(self._clouds), self._work(1, (3,))
        place = Place(f"brief-{work.name}", cloud, 1 if cloud in _ONE_NODE else self._chance.choice((1, 2)))
        if place.nodes > 1:  # The work decides how many nodes are launched, and only one-node work may fail.
            work = work._replace(nodes=place.nodes, exit_code=0)
        before, after = self._fault("launch", cloud, place.name)
        cue = [Step("await_create", (cloud, place.name)), Step("pause", (self._chance.choice((0, 0, 0.5, 2)),))]
        return [*before, Step("launch", (place, work)), *cue, Step("down", (place,)), *after]

    def _volume(self, infra):
        return volumes.SPECS[infra].name if infra in volumes.SPECS and self._chance.random() < 0.7 else ""

    def _apply_volume(self, place):
        """Only the first time, and after a deletion, is there anything to create."""
        before, after = self._fault("apply", place.infra, place.name) if self._chance.random() < 0.4 else ([], [])
        renews = [Step("delete_volume", (place,))] * (self._states[place] == "absent" and self._chance.random() < 0.4)
        return [*renews, *before, Step("apply_volume", (place,)), *after, Step("await_volume", (place,))]

    def _harm(self):
        """A job harms its own machine. RunPod's are left out: they cannot power off, and their ports are simulated."""
        clouds = [each for each in self._clouds if each != "runpod"]
        if not clouds:
            return []
        cloud, harm = self._chance.choice(clouds), self._harms.draw(bool)
        how = self._chance.choice({POWER_OFF: _WAYS, KILL: _WAYS[:2], FILL: _WAYS[:1]}[harm])
        work = self._work(1 if how == "manage_on_worker" else self._chance.choice((1, 1, 2)), (3,))._replace(harm=harm)
        if how != "launch":
            before, after = self._fault("launch", cloud, work.name)
            return [*before, Step(how, (cloud, work)), *after]
        place = _own_place(work, cloud)
        before, after = self._fault("launch", cloud, place.name)
        return [*before, Step(how, (place, work)), *after, Step("await_harm", (place, work)), Step("down", (place,))]

    def _leave(self):
        """A launch with a timer, at some moment of which the engine is killed and left off."""
        chance, cloud = self._chance, self._chance.choice(self._clouds)
        timer = self._timers.draw(lambda each: each != "autostop" or cloud not in _NO_STOP)
        timer, moment = timer or "autodown", self._moments.draw(bool)
        # Nothing can end an instance on Lambda that has been powered off, except the engine.
        harms = {"runpod": (), "lambda": (KILL, FILL)}.get(cloud, _HARMS)
        harm = chance.choice(("", *harms)) if moment == "printing" else ""
        work = self._work(1 if cloud in _ONE_NODE else chance.choice((1, 1, 2)), (3,))
        blocks = ENDLESS if timer == "budget" and not harm else work.blocks
        work = work._replace(blocks=blocks, timer=timer, harm=harm, has_setup=chance.random() < 0.3)
        is_managed = timer != "budget" and harm != FILL and chance.random() < 0.3
        pause = round(chance.uniform(0, 1.5), 2) if moment == "booted" else 0
        return [Step("leave", (_own_place(work, cloud, is_managed), work, moment, pause))]

    def _disturb(self):
        infra, work = self._managed.pop()
        action = "preempt" if infra in self._clouds and self._chance.random() < 0.7 else "cancel_managed"
        cue = [Step("await_output", (work.name,))] if action == "preempt" or self._chance.random() < 0.5 else []
        before, after = self._fault("down", infra, work.name)
        return [*cue, *before, Step(action, (work.name,)), *after]

    def _fault(self, move, infra, cluster):
        """The steps before the move, and after it."""
        chance = self._chance
        calls_provider = infra in self._clouds and move not in ("exec", "cancel", "set_timer")

        def suits(fault):
            if fault == "lag":
                return calls_provider and move == "launch"
            return calls_provider if fault in (*TRAPS, "spell") else fault != "cut" or infra != LOCAL

        fault = self._faults.draw(suits) if calls_provider or chance.random() < 0.6 else None
        pause = Step("pause", (round(chance.uniform(0, 1.2) ** 2, 2),))
        if fault in TRAPS:
            return self._traps(fault, move, infra), []
        if fault == "spell":
            return [Step("spell", (infra, chance.choice(_SPELLS), chance.randint(2, 6)))], []
        if fault == "cut":
            cut = Step("cut", (cluster, chance.randint(0, 1), chance.choice((2, 5, 14))))
            return ([cut], []) if move != "launch" and chance.random() < 0.7 else ([], [cut])
        if fault == "kill engine":
            return [], [pause, Step("kill_engine", (chance.choice((0, 0, 2)),))]
        return [], [pause]

    def _traps(self, effect, move, cloud):
        call = {"launch": "create", "down": "terminate"}.get(move, "any")
        if effect == "lag":  # It does most harm when the create's answer is lost too.
            effects = ("lag", self._chance.choice(("drop", "kill")))
            return [Step("trap", (cloud, *each)) for each in zip(effects, ("before", "after"), [call] * 2, strict=True)]
        moment = "before" if effect == "throttle" else self._chance.choice(("before", "after"))
        times = self._chance.randint(1, 3) if effect in ("throttle", "drop") else 1
        return [Step("trap", (cloud, effect, moment, self._chance.choice((call, call, "any"))))] * times

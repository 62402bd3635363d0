"""Takes secrets, accounts, addresses and user names out of the texts of a trial's report."""

import contextlib
import re
import socket

from core.engine.state.records import Placement
from core.provision.base.tags import slug
from core.provision.contract import ProviderContext
from skytui.config.node_pools import load_node_pools
from skytui.model.errors import BadInput
from skytui.sanitise import one_line

# Providers' errors also quote names that no record of ours has.
_PATTERNS = {
    r"\b[a-z][a-z0-9+]*://[^\s'\"]*[^\s'\".,)]": "<url>",
    r"\barn:[^\s'\"]*[^\s'\".,)]": "<arn>",
    r"[\w.+-]+@[\w.-]*\w": "<user>",
    r"\b(?:projects|users|organizations|folders)[/ ](?:\d+|(?<=/)[\w.:-]*\w)": "<account>",
    r"\b(?:tenant|project|serviceaccount|\w*useraccount)-[a-z]\d\d\w+": "<account>",
    r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)|\bip(?:-\d{1,3}){4}\b": "<address>",
    r"(?<![\w:])(?=[\da-f:]*::|(?:[\da-f]+:){7})[\da-f:]{3,}(?![\w:])": "<address>",
    r"\b(?:[\w-]+\.)+(?:com|net|org|edu|gov|io|ai|dev|cloud|internal|local|lan)\b": "<address>",
    r"/(?:home|Users)/[^/\s'\"]+": "~",
    r"\b\d{10,}\b|\b[A-Z\d]{20}\b|\b[a-z]+-[\da-f]{8,}\b|(?=[\w+=-]*\d)[\w+=-]{32,}": "<id>",
}


class Anonymiser:
    def __init__(self) -> None:
        self._words: dict[str, str] = {}

    def learn(self, label: str, *words: str | None) -> None:
        for word in filter(None, words):
            if not re.fullmatch(r"\d{1,5}|true|false", word, re.IGNORECASE):  # Hiding these would garble sentences.
                self._words.setdefault(word, label)

    def learn_caller(self, context: ProviderContext) -> None:
        caller = context.caller
        self.learn("~/.skytui", str(context.home.root))
        self.learn("~", caller.home.rstrip("/"))
        self.learn("<user>", caller.user, slug(caller.user))
        self.learn("<address>", socket.gethostname())
        self.learn("<id>", context.home_id)
        self.learn("<hidden>", *(value for name, value in caller.variables.items() if "REGION" not in name))
        with contextlib.suppress(BadInput):
            for hosts in load_node_pools(context.home, caller).values():
                for host in hosts:
                    self.learn("<address>", host.address)
                    self.learn("<user>", host.user, host.pool_user)

    def learn_account(self, account: str) -> None:
        """Hide an account. A Kubernetes account is NAMESPACE@SERVER, and its namespace is hidden too."""
        self.learn("<account>", account, account.partition("@")[0] if "@" in account else "")

    def learn_placement(self, placement: Placement) -> None:
        if placement.order:
            self.learn("<name>", placement.order.name)
        if placement.access:
            self.learn_account(placement.access.account)
        for machine in placement.machines:
            self.learn("<id>", machine.provider_id)
            self.learn("<address>", machine.ssh.host, machine.internal_address, machine.label)
            self.learn("<user>", machine.ssh.user)

    def clean(self, text: str) -> str:
        text = one_line(text.replace("\n", " "))
        for word in sorted(self._words, key=len, reverse=True):  # Whole paths and keys go before their parts.
            if "/" in word or len(word) > 20:
                text = text.replace(word, self._words[word])
        for pattern, label in _PATTERNS.items():
            text = re.sub(pattern, label, text)
        for word in sorted(self._words, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]|<){re.escape(word)}(?![^\W_])", self._words[word], text)
        return text

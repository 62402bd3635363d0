"""The offers of a plan, as the launch form shows them."""

from collections.abc import Sequence

from skytui import display
from skytui.files.uploads import left_out_note
from skytui.model.managed import ManagedRequest
from skytui.model.offer import Offer, Plan, UploadSize
from tui.text import ink, managed_wording, price_wording
from tui.text.ink import Line, span

OFFERS_SHOWN = 6


def draw_plan(plan: Plan, upload: UploadSize | str | None, width: int) -> list[Line]:
    """`upload` may be the reason why it cannot be measured."""
    lines = [ink.clip(_total(plan, upload), width)]
    if isinstance(upload, str):
        lines += ink.error(upload, width)
    elif upload and upload.left_out:
        lines += ink.warning(f"It has {left_out_note(upload.left_out)}", width)
    if failover := price_wording.failover(plan, "$N/h in Budget"):
        lines += ink.wrap(failover, width, ink.TEXT)
    lines += [row for access in plan.ports for row in ink.wrap(f"Access: {access}.", width, ink.TEXT)]
    if plan.budget:
        lines += ink.wrap(f"Budget: {plan.budget}", width, ink.TEXT)
    lines += _warnings(plan, width)
    rows = [_cells(offer, plan.num_nodes) for offer in plan.offers]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, cells in enumerate(rows, 1):
        text = "  ".join(cell.ljust(room) for cell, room in zip(cells, widths, strict=True) if room)
        lines.append(ink.clip([span(f"{number} ", ink.MUTED), span(text.rstrip())], width))
    if plan.more:
        lines.append(ink.line(f"  and {plan.more:,} more, tried in turn", ink.MUTED))
    if plan.pending and plan.offers:
        lines += ink.wrap(f"still asking {', '.join(plan.pending)}", width, ink.MUTED, ink.line("◐ ", ink.BUSY))
    for ruled_out in plan.ruled_out:
        text = f"{ruled_out.infra}: {ruled_out.reason}" if ruled_out.infra else ruled_out.reason
        text = text.replace("--infra local", "type local in Infra").replace("--infra", "Infra")
        lines += ink.wrap(text, width, ink.MUTED if plan.offers else ink.TEXT, ink.line("✗ ", ink.BAD))
    return lines


def draw_managed_plans(
    request: ManagedRequest, plans: Sequence[Plan], upload: UploadSize | str | None, width: int
) -> list[Line]:
    lines: list[Line] = []
    names = [task.name or "" for task in request.tasks]
    if request.pool or request.num_jobs > 1 or request.budget:
        lines += ink.wrap(managed_wording.submission(request, plans) + ".", width, ink.BOLD)
    for index, plan in enumerate(plans):
        if len(plans) > 1:
            lines.append(ink.line(managed_wording.stage(names, index), ink.HEADING))
        if request.pool:
            lines += _warnings(plan, width)
        else:
            own = draw_plan(plan, None if index else upload, width)
            waits = plan.has_hope and not (plan.offers or plan.pending)
            lines += [ink.line("Nothing is free now. It will wait.", ink.WARN), *own[1:]] if waits else own
    return lines


def _warnings(plan: Plan, width: int) -> list[Line]:
    texts = [text.replace("--engine-may-enforce", "the word engine in Budget") for text in plan.warnings]
    if plan.consent and plan.consent.required:
        texts = [text for text in texts if "only the engine" not in text] + [f"{plan.consent.risk} It asks first."]
    return [row for text in texts for row in ink.warning(text, width)]


def _total(plan: Plan, upload: UploadSize | str | None) -> Line:
    if plan.pending and not plan.offers:
        return ink.line(f"Asking {', '.join(plan.pending)}…", ink.BUSY)
    if not plan.offers:
        return ink.line("No offer fits this task.", ink.BAD + ink.BOLD)
    pieces = [
        ink.line(f"{display.money(plan.hourly)}/h", ink.BOLD + (ink.WARN if plan.hourly else ink.GOOD)),
        ink.line(f"reuses {plan.reuses}", ink.WARN)
        if plan.reuses
        else ink.line(display.counted(plan.num_nodes, "node")),
    ]
    if isinstance(upload, UploadSize):
        size = f"uploads {display.size(upload.bytes)} in {display.counted(upload.files, 'file')}"
        pieces.append(ink.line(size if upload.files else "nothing to upload"))
    return ink.join(pieces, " · ")


def _cells(offer: Offer, num_nodes: int) -> list[str]:
    return [
        offer.infra,
        str(offer.shape or ""),
        f"{display.money(offer.total_price * num_nodes)}/h{' spot' * offer.spot}",
        offer.instance_type or "",
        offer.note,
    ]
